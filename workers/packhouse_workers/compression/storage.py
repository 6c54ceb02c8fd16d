"""What compression needs to know of a format."""

from abc import ABC, abstractmethod

import torch
from torch.fx import Node

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.encode import encode
from packhouse_workers.compression.stored import Integers, Stored
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.ir.weights import in_rows


class Storage(ABC):
    # Whether every operator rounds to fp16.
    computes_in_half = False

    @abstractmethod
    def choices(self) -> list[Scheme]:
        """What `auto` may pick from."""

    @abstractmethod
    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        """The type of the scales and palettes, and of a weight that is left as it is."""

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        """The nearest scheme that the runtime has for this kind of layer."""
        return scheme

    def integer_layers(self, weight: GraphWeight, scheme: Scheme) -> list[Node]:
        """The layers of the weight that also round their input to int8."""
        return weight.layers if scheme.activations == "static" else []

    def encode(self, weight: Weight, scheme: Scheme) -> Stored:
        float_type = self.float_type(weight, scheme)
        if scheme.kind != "int" or scheme.pruned or weight.axis:
            return encode(weight.tensor, weight.axis, scheme, float_type)
        data, scales = torch.empty(weight.tensor.shape, dtype=torch.int8), []
        for rows, piece in in_rows(weight.tensor):
            part = encode(piece, 0, scheme, float_type)
            assert isinstance(part, Integers)
            data[rows] = part.data
            scales.append(part.scale)
        return Integers(data, torch.cat(scales), scheme.bits, 0)
