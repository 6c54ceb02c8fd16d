"""Runs a saved .tflite in LiteRT's interpreter, with XNNPACK as on a phone."""

from pathlib import Path
from typing import Any

import torch
from ai_edge_litert.interpreter import Interpreter

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.readers.litert.signatures import signatures
from packhouse_workers.formats.carrying import Arrays, Carrying
from packhouse_workers.formats.ports import input_names
from packhouse_workers.verify.runtime import Runtime


def load_bare(path: Path) -> Any:
    try:
        interpreter = Interpreter(str(path), num_threads=torch.get_num_threads())
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise RefusedError(f"LiteRT can't load {path.name}: {error}") from None
    return interpreter


class Host(Carrying):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._interpreter = load_bare(path)
        names = self._interpreter.get_signature_list()
        self._runners = {name: self._interpreter.get_signature_runner(name) for name in names}

    def call(self, method: Method, inputs: Arrays, state: Arrays) -> Arrays:
        if method.name in self._runners:
            return dict(self._runners[method.name](**inputs, **state))
        if self._runners:
            shapes = [list(inputs[name].shape) for name in input_names(method)]
            name = next((name for name, each in signatures(method).items() if each == shapes), None)
            if name is None:
                raise RefusedError("inputs with the same list of sizes must have the same size")
            return dict(self._runners[name](**inputs, **state))
        # A model from before signatures.
        interpreter = self._interpreter
        for each in interpreter.get_input_details():
            interpreter.resize_tensor_input(each["index"], inputs[each["name"]].shape)
        interpreter.allocate_tensors()
        for each in interpreter.get_input_details():
            interpreter.set_tensor(each["index"], inputs[each["name"]])
        interpreter.invoke()
        return {
            each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()
        }


def load(path: Path) -> Runtime:
    return Host(path)
