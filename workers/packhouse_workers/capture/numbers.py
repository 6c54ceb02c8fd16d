"""Decides which of the Python numbers among a source's examples can be inputs of a package."""

import torch
from torch.utils import _pytree as pytree

from packhouse_workers.capture.buffers import restoring_buffers
from packhouse_workers.capture.checked_trace import stays_a_tensor
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import SourceMethod


def why_fixed(module: torch.nn.Module, method: SourceMethod, tensors: Tensors, number: Tensors) -> str | None:
    """None if the method does with a tensor just what it does with the number."""

    def run(more: Tensors) -> list[torch.Tensor]:
        with restoring_buffers(module), torch.random.fork_rng():
            result = method.call({name: each.clone() for name, each in tensors.items()} | more)
            return [leaf.clone() for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]

    given = {name: each.clone() for name, each in number.items()}
    try:
        with stays_a_tensor(list(given.values())) as depends:
            found = run(given)
        torch.testing.assert_close(found, run({}), equal_nan=True, rtol=1e-2, atol=1e-4)
    except MemoryError:
        raise
    except Exception:
        return "the model needs it as a Python number, as for a size or a branch"
    return None if depends(found) else "no output is computed from it"
