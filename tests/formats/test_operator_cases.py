"""The operator cases give PyTorch's results through the makers' converters, at the first attempt."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from packhouse_workers.bench.cases import GROUPS
from packhouse_workers.bench.cases.capture import Capture
from tests.repairs.harness import build

pytestmark = pytest.mark.slow

# LiteRT's converter is slow, and takes no ranges.
CHOSEN = {"onnx": list(GROUPS), "coreai": list(GROUPS), "litert": ["activations", "reading"]}


def wrong_outputs(name):
    found = {group: build(Capture(GROUPS[group]), {"format": name}).wrong() for group in CHOSEN[name]}
    return {group: wrong for group, wrong in found.items() if wrong}


@pytest.mark.parametrize("name", CHOSEN)
def test_gives_pytorchs_results(name):
    # In a process of its own, as one converter changes the import path and one runtime starts threads.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        assert apart.submit(wrong_outputs, name).result() == {}
