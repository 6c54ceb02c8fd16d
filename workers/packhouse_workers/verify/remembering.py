"""Spares a second run of inputs that are judged both as tensors and as a task's answers."""

import hashlib

import torch

from packhouse_shared.interface import Method
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.verify.runtime import Runtime

_MOST_BYTES = 200_000_000


class Remembering:
    def __init__(self, runtime: Runtime) -> None:
        self.level, self.interface = runtime.level, runtime.interface
        self.reset, self.warnings = runtime.reset, runtime.warnings
        self._runtime, self._bytes = runtime, 0
        self._results: dict[bytes, Tensors] = {}

    def run(self, method: Method, features: Tensors) -> Tensors:
        if any(each.state for each in self.interface.methods):
            return self._runtime.run(method, features)
        digest = hashlib.sha256(repr([method.name, *(each.shape for each in features.values())]).encode())
        for tensor in features.values():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
        if (key := digest.digest()) in self._results:
            return self._results[key]
        results = self._runtime.run(method, features)
        self._bytes += sum(tensor.nbytes for tensor in results.values())
        if self._bytes < _MOST_BYTES:
            self._results[key] = {name: tensor.clone() for name, tensor in results.items()}
        return results
