"""Lets PyPI's torchvision be imported beside a CPU build of torch.

Its C++ part links CUDA, and can't load there. It allows for that everywhere but in two registrations, whose
failure would take transformers down too. So `packhouse_torchvision.pth` runs this in every Python of the
installation, and it imports nothing until torchvision does.
"""

import sys

_SCHEMA = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"


class _DeclaresOperators:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torchvision._meta_registrations":
            import torch

            for operator in ("nms", "qnms"):
                if not hasattr(torch.ops.torchvision, operator):
                    torch.library.define(f"torchvision::{operator}", _SCHEMA)


sys.meta_path.insert(0, _DeclaresOperators)
