"""The smallest member of each family of timm and torchvision, with random weights."""

from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision

from benchmarks.sweeps.running import LeftOutError, python_source

SIMPLEST = "torchvision.squeezenet"
MAY_REFUSE = ()
_MOST_WEIGHTS = 60_000_000
_MOST_WEIGHED = 6
_SMALL_WORDS = ("test", "atto", "nano", "xxs", "tiny", "xs", "small", "_s", "b0", "18")


def _members() -> dict[str, list[str]]:
    families = {f"timm.{each}": timm.list_models(module=each) for each in timm.list_modules()}
    for module in (torchvision.models, torchvision.models.segmentation):
        for name in torchvision.models.list_models(module):
            family = torchvision.models.get_model_builder(name).__module__.rpartition(".")[2]
            families.setdefault(f"torchvision.{family}", []).append(name)
    return families


def names() -> list[str]:
    return sorted(_members())


def _create(family: str, member: str) -> Any:
    if family.startswith("timm."):
        return timm.create_model(member)
    has_backbone = member in torchvision.models.list_models(torchvision.models.segmentation)
    return torchvision.models.get_model(member, **({"weights_backbone": None} if has_backbone else {}))


@cache
def make(name: str) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    likely = sorted(_members()[name], key=lambda each: [word not in each for word in _SMALL_WORDS])
    sizes = {}
    for member in likely[:_MOST_WEIGHED]:
        try:
            with torch.device("meta"):
                sizes[member] = sum(each.numel() for each in _create(name, member).parameters())
        except (RuntimeError, NotImplementedError):  # It reads a tensor as it is made.
            sizes[member] = _MOST_WEIGHTS
    if sizes[member := min(sizes, key=sizes.__getitem__)] > _MOST_WEIGHTS:
        raise LeftOutError(f"{member} has {sizes[member]:,} weights")
    torch.manual_seed(0)
    model = _create(name, member)
    shape = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
    shape = (3, 299, 299) if name == "torchvision.inception" else shape
    # Untrained norms let a deep model's values vanish or explode, as no trained one's do.
    torch.optim.swa_utils.update_bn([torch.randn(2, *shape)], model)
    return model.eval(), (torch.randn(1, *shape),)


def prepare(name: str, folder: Path) -> dict[str, Any]:
    make(name)
    return {"source": python_source(folder, __name__, name)}
