"""Runs a saved .ort or .onnx in ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from packhouse_shared.errors import RefusedError
from packhouse_shared.formats import update_name
from packhouse_shared.interface import Method
from packhouse_shared.readers.onnx import METHOD_INPUT
from packhouse_workers.formats.carrying import Arrays, Carrying
from packhouse_workers.verify.runtime import Runtime


def load_bare(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise RefusedError(f"ONNX Runtime can't load {path.name}: {error}") from None


class Host(Carrying):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._session = load_bare(path)

    def call(self, method: Method, inputs: Arrays, state: Arrays) -> Arrays:
        methods = [each.name for each in self.interface.methods]
        chosen = {METHOD_INPUT: np.array(methods.index(method.name))} if len(methods) > 1 else {}
        names = [*(port.feature.name for port in method.outputs if port.feature), *map(update_name, state)]
        return dict(zip(names, self._session.run(names, inputs | state | chosen), strict=True))


def load(path: Path) -> Runtime:
    return Host(path)
