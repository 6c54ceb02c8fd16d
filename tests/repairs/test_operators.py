"""Every use of an operator in `bench.cases` gives PyTorch's result at the first attempt, in a safe form."""

from functools import cache

import pytest

from packhouse_workers.bench.cases import GROUPS
from packhouse_workers.bench.cases.capture import Capture
from tests.repairs.harness import CORE_ML, HALF, XNNPACK, build

pytestmark = pytest.mark.slow


@cache
def captured(group):
    return Capture(GROUPS[group])


@pytest.mark.parametrize("target", [CORE_ML, XNNPACK], ids=["coreml", "executorch"])
@pytest.mark.parametrize("group", GROUPS)
def test_gives_pytorchs_result(group, target):
    built = build(captured(group), target)
    assert len(built.outputs) >= len(GROUPS[group])
    assert built.wrong() == {}
    # A kernel that is an input has no other form.
    assert {each.rule for each in built.device_rules} <= {"computed-kernel"}


def test_the_safe_forms_hold_in_fp16():
    built = build(captured("device"), HALF)
    assert (built.wrong(), built.device_rules) == ({}, [])
