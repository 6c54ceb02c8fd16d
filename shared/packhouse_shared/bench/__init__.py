"""Operator cases, their results, and what is done with both without torch.

What the timing core imports from here needs only the standard library, as a GPU machine may have little else.
"""
