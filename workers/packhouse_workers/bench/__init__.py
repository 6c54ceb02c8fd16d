"""Times operators and packages.

The timing core (`operators`, `values`, `inputs`, `devices`, `sampler`, `timing`) needs only torch.
"""
