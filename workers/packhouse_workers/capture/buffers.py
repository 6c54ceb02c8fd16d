"""Runs a model without changing its state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def restoring_buffers(module: torch.nn.Module) -> Iterator[None]:
    """Puts back the state that running the model changes."""
    saved = [(name, buffer, buffer.clone()) for name, buffer in module.named_buffers()]
    try:
        yield
    finally:
        for name, buffer, value in saved:
            *owners, attribute = name.split(".")
            owner = module
            for part in owners:
                owner = getattr(owner, part)
            if getattr(owner, attribute) is not buffer:
                setattr(owner, attribute, buffer)
            if not torch.equal(buffer.to_dense(), value.to_dense()):
                buffer.copy_(value)
