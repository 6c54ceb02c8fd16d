"""ExecuTorch's kernels for attention and its cache, which are a library of their own."""

from importlib import import_module

PREFIX = "llama::"


def register() -> None:
    import_module("executorch.extension.llm.custom_ops.custom_ops")
