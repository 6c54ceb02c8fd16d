"""Reads [.pte, operators or null] pairs as JSON, and prints what each gives in a runtime with only those.

Kernels register as the runtime loads, so each pair gets a fork that has not yet loaded it.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch

from packhouse_shared.readers.pte import describe_pte


def outputs(path):
    from executorch.extension.pybindings._portable_lib import _load_for_executorch

    inputs = [torch.ones(each.shape, dtype=getattr(torch, each.dtype)) for each in describe_pte(path).inputs]
    try:
        results = _load_for_executorch(str(path)).forward(inputs)
    except RuntimeError as error:
        return str(error)
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in results)).hexdigest()


if __name__ == "__main__":
    for path, operators in json.load(sys.stdin):
        if not (child := os.fork()):
            if operators is not None:
                os.environ["ONLY_OPERATORS"] = f" {' '.join(operators)} "
            print(json.dumps(outputs(Path(path))), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, path
