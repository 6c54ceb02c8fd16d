"""Whether the makers' own converters take a case. Core ML's result isn't run, so this flatters it."""

import tempfile
from typing import Any

import torch

from benchmarks.sweeps.running import PASSED


def run_stock(module: torch.nn.Module, example: tuple[torch.Tensor, ...]) -> dict[str, str]:
    found = {}
    for name, convert in {"stock coreml": _core_ml, "stock executorch": _executorch}.items():
        try:
            with torch.no_grad():
                convert(torch.export.export(module, example), example)
            found[name] = PASSED
        except Exception as error:
            found[name] = f"failed: {type(error).__name__}"
    return found


def _core_ml(program: Any, example: tuple[torch.Tensor, ...]) -> None:
    import coremltools as ct

    with tempfile.TemporaryDirectory() as folder:
        options = {"minimum_deployment_target": ct.target.iOS17, "package_dir": f"{folder}/case.mlpackage"}
        ct.convert(program.run_decompositions({}), **options)


def _executorch(program: Any, example: tuple[torch.Tensor, ...]) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    expected = torch.utils._pytree.tree_leaves(program.module()(*example))
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    loaded = Runtime.get().load_program(lowered.buffer)
    found = loaded.load_method("forward").execute(example)
    torch.testing.assert_close(list(found), expected, atol=1e-2, rtol=1e-2, equal_nan=True)
