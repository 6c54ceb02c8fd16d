"""Tasks can be forked from a process that has done their first steps."""

import threading

import pytest

from packhouse_workers.sandbox import Errand, HeadStart
from tests.isolation.running import TASKS, survivors


def found(run, start):
    task = Errand("shared_steps:take", {}, run.root / "out", [TASKS], ["shared_steps"], start)
    return run.children.run(task, on_progress=print, on_log=print, cancel=threading.Event())


def test_it_is_done_once_and_only_for_the_tasks_that_name_it(runner):
    run, start = runner(confine=False), HeadStart("shared_steps:begin", ("returns",))
    with run.children.ahead(start, ["shared_steps"]):
        first = found(run, start)
        assert first
        assert found(run, start) == first
        assert found(run, None) is None
    assert not survivors([first])
    assert found(run, start) is None


@pytest.mark.parametrize("ending", ["raises", "crashes", "hangs"])
def test_tasks_go_on_without_one_that_fails(runner, ending):
    run, start = runner(confine=False, job_seconds=3), HeadStart("shared_steps:begin", (ending,))
    with run.children.ahead(start, ["shared_steps"]):
        assert [found(run, start), found(run, start)] == [None, None]


def test_nothing_is_done_outside_the_sandbox_for_confined_tasks(runner):
    run, start = runner(confine=True), HeadStart("shared_steps:begin", ("returns",))
    with run.children.ahead(start, ["shared_steps"]):
        assert found(run, start) is None
