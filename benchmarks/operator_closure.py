"""Checks the built-in dependency graph against what PyTorch dispatches on its own operator test samples.

Needs `pip install expecttest`, which PyTorch's samples import.
"""

import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db

from packhouse_shared.operators.graph import builtin_graph
from packhouse_shared.operators.names import base_operators
from packhouse_workers.formats.lite.run import use_phone_kernels

SAMPLES_PER_CASE = 8


def dispatched() -> dict[str, set[str]]:
    """The operators seen beneath each outermost one."""
    beneath: dict[str, set[str]] = defaultdict(set)
    for info in op_db:
        dtypes = {torch.float32, torch.int64} & set(info.supported_dtypes("cpu"))
        samples = [
            each for dtype in dtypes for each in islice(info.sample_inputs("cpu", dtype), SAMPLES_PER_CASE)
        ]
        samples += [each.noncontiguous() for each in samples[:2] if not info.name.startswith("sparse")]
        with torch.autograd.profiler.profile() as profile, torch.no_grad():
            for sample in samples:
                with suppress(RuntimeError, AssertionError, TypeError, IndexError):  # Some need a GPU.
                    info.op(sample.input, *sample.args, **sample.kwargs)
        for event in profile.function_events:
            root = event
            while root.cpu_parent:
                root = root.cpu_parent
            if "::" in event.name and root.name.startswith("aten::"):
                beneath[root.name].add(event.name)
    return beneath


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    use_phone_kernels()
    seen = dispatched()
    lacking = {
        root: called - builtin_graph().closure([root, *base_operators()]) for root, called in seen.items()
    }
    for root, names in sorted(lacking.items()):
        if names:
            print(f"{root} also ran {', '.join(sorted(names))}")
    print(f"the closure has all that ran for {list(lacking.values()).count(set())} of {len(seen)} operators")
