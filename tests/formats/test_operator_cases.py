"""The operator cases give PyTorch's results through the makers' converters, at the first attempt."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from torch import nn

from packhouse_workers.bench.cases import GROUPS
from packhouse_workers.bench.cases.capture import Capture
from tests.repairs.harness import build

pytestmark = pytest.mark.slow

# LiteRT's converter is slow, and takes no ranges.
CHOSEN = {"onnx": list(GROUPS), "coreai": list(GROUPS), "litert": ["activations", "reading"]}


def gated(img, *, before=nn.Conv2d(4, 4, 3), gate=nn.Conv1d(1, 1, 1), after=nn.Conv2d(4, 4, 1)):
    x = before(img)
    return after(x * gate(x.mean((2, 3))[:, None]).view(len(x), -1, 1, 1).expand_as(x))


def shared_keys(img):
    return img[:1] @ img[:1, :1, None].expand(-1, -1, 4, -1, -1).flatten(1, 2).transpose(2, 3)


# What LiteRT's converter, left to itself, gets wrong in real models.
PATTERNS = {"gated": gated, "shared_keys": shared_keys, "last_token": lambda ids: ids.argmax(-1)}


def wrong_outputs(name):
    groups = {group: GROUPS[group] for group in CHOSEN[name]} | {"patterns": PATTERNS}
    found = {group: build(Capture(cases), {"format": name}).wrong() for group, cases in groups.items()}
    return {group: wrong for group, wrong in found.items() if wrong}


@pytest.mark.parametrize("name", CHOSEN)
def test_gives_pytorchs_results(name):
    # In a process of its own, as one converter changes the import path and one runtime starts threads.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        assert apart.submit(wrong_outputs, name).result() == {}
