import sys
from contextlib import ExitStack

import pytest

from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.sandbox import Children, sandbox_support
from tests.isolation.running import TASKS, Runner
from tests.support.cli import python_path


@pytest.fixture(scope="module")
def importable_tasks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", python_path(TASKS))
        yield


@pytest.fixture
def runner(importable_tasks, tmp_path):
    """Makes a runner with the given settings."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    with ExitStack() as stack:

        def make(*, confine=True, fork=True, **settings):
            children = Children(WorkerSettings(**settings), confine=confine, fork=fork)
            return Runner(stack.enter_context(children), tmp_path)

        yield make


@pytest.fixture(scope="module")
def sandboxed_children(importable_tasks):
    if not (support := sandbox_support()).available:
        pytest.skip(f"no sandbox: {support.reason}")
    with Children(WorkerSettings(job_seconds=600), confine=True) as children:
        yield children


@pytest.fixture
def sandboxed(sandboxed_children, tmp_path):
    return Runner(sandboxed_children, tmp_path)
