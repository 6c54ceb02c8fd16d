"""Importing this registers ExecuTorch's kernels for attention and its cache, a library of their own."""

from importlib import resources
from pathlib import Path

import executorch.runtime  # noqa: F401  The library registers with it.
import torch

_FOLDER = Path(str(resources.files("executorch.extension.llm.custom_ops")))
torch.ops.load_library(str(next(_FOLDER.glob("*custom_ops_aot_lib.*"))))
