"""Runs a package whose state the caller must keep, as an app would."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from packhouse_shared.errors import RefusedError
from packhouse_shared.formats import update_name
from packhouse_shared.interface import Feature, Interface, Method
from packhouse_shared.manifest import Level
from packhouse_shared.readers.graph_description import GraphDescription, describe_graphs
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.verify.runtime import same_ports

Arrays = dict[str, Any]


class Carrying(ABC):
    level: Level = "host"

    def __init__(self, path: Path) -> None:
        description = describe_graphs(path)
        self.interface = description.source_interface or _own_interface(description)
        self._title = description.title
        self._state: dict[str, Arrays] = {}

    @abstractmethod
    def call(self, method: Method, inputs: Arrays, state: Arrays) -> Arrays:
        """The outputs, and the update of each state."""

    def run(self, method: Method, features: Tensors) -> Tensors:
        state = self._state.get(method.name) or {
            each.name: np.zeros(each.shape, each.dtype) for each in method.state
        }
        try:
            results = self.call(method, {name: each.numpy() for name, each in features.items()}, state)
        except MemoryError:
            raise
        except Exception as error:  # Each runtime has kinds of its own.
            raise RefusedError(f"{self._title} can't run {method.name}: {error}") from None
        self._state[method.name] = {name: results.pop(update_name(name)) for name in state}
        return {name: torch.from_numpy(np.asarray(each)) for name, each in results.items()}

    def reset(self) -> None:
        self._state.clear()

    def warnings(self) -> list[str]:
        return []


def _own_interface(description: GraphDescription) -> Interface:
    """For a package that another tool made."""
    try:
        return Interface(
            methods=[
                Method(
                    name=method.name,
                    inputs=same_ports(Feature(**dict(each)) for each in method.inputs),
                    outputs=same_ports(Feature(**dict(each)) for each in method.outputs),
                )
                for method in description.methods
            ]
        )
    except ValidationError:
        raise RefusedError("the package takes or gives something other than tensors of numbers") from None
