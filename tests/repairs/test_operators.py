"""Every use of an operator in `cases` gives PyTorch's result, at the first attempt.

The slower groups run only with ALL_OPERATORS=1. Set it after changing a rewrite or a lowering.
"""

import os
from functools import cache

import pytest

from tests.repairs.cases import GROUPS
from tests.repairs.harness import CORE_ML, XNNPACK, Capture, build

pytestmark = pytest.mark.slow
QUICK = ["reading", "writing", "types", "rank", "convolutions"]


@cache
def captured(group):
    return Capture(GROUPS[group])


@pytest.mark.parametrize("target", [CORE_ML, XNNPACK], ids=["coreml", "executorch"])
@pytest.mark.parametrize("group", GROUPS if os.environ.get("ALL_OPERATORS") else QUICK)
def test_gives_pytorchs_result(group, target):
    built = build(captured(group), target)
    assert len(built.outputs) >= len(GROUPS[group])
    assert built.wrong() == {}
