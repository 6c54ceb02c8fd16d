"""However a child ends, the reason is named, nothing is left running, and the next task runs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from packhouse_shared.errors import CancelledError, Cause, InputError, LimitError, MachineError, RefusedError
from tests.isolation.running import Runner, running, survivors


@pytest.mark.parametrize("fork", [True, False])
@pytest.mark.parametrize("confine", [True, False])
def test_a_task_hands_back_its_result_progress_output_and_files(runner, confine, fork):
    run, value = runner(confine=confine, fork=fork), {"text": "é\n" * 100_000}
    assert run("echo", value=value) == value
    assert run.progress == [{"step": 1}]
    assert run.log == ["to stdout", "to stderr"]
    assert os.listdir(run.folder) == ["made.txt"]


def test_tasks_run_side_by_side(sandboxed):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda value: sandboxed("echo", value=value), range(12))) == list(range(12))


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("segfault", "killed by SIGSEGV"),
        ("abort", "killed by SIGABRT"),
        ("exit", r"called exit\(0\)"),
        ("hard exit", "exited with status 0 before it had a result"),
        ("exception", "ZeroDivisionError: division by zero"),
        ("garbage", "malformed message"),
    ],
)
def test_a_crash_is_that_models_failure(sandboxed, how, reason):
    with pytest.raises(RefusedError, match=reason):
        sandboxed("end", how=how)
    assert sandboxed("echo", value=1) == 1


def test_a_segfault_logs_its_place(sandboxed):
    with pytest.raises(RefusedError):
        sandboxed("end", how="segfault")
    assert any("deeds.py" in line for line in sandboxed.log)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(InputError, InputError), (MachineError, RefusedError), (CancelledError, RefusedError)],
)
def test_errors_keep_their_causes_but_a_model_cannot_ask_for_a_retry(sandboxed, raised, seen):
    with pytest.raises(seen, match="as asked") as caught:
        sandboxed("fail", kind=raised.__name__)
    assert caught.value.causes == [Cause("why", operator="aten.mul")]


@pytest.mark.parametrize(
    ("settings", "function", "arguments", "reason"),
    [
        ({"job_seconds": 0.2}, "hang", {}, "time limit of 0.2 s .PACKHOUSE_JOB_SECONDS"),
        (
            {"job_memory": "200 MB"},
            "fill_memory",
            {"megabytes": 250},
            "limit of 200 MB .PACKHOUSE_JOB_MEMORY",
        ),
        ({"job_memory": "200 MB"}, "fill_memory", {"megabytes": 70, "processes": 3}, "memory limit"),
        ({}, "ask_for_too_much", {}, "more memory than this machine has"),
        ({"job_disk": "5 MB"}, "fill_disk", {"megabytes": 6}, "disk limit of 5 MB .PACKHOUSE_JOB_DISK"),
        ({"job_disk": "5 MB"}, "fill_disk", {"megabytes": 2, "files": 3}, "disk limit"),
        ({"job_disk": "5 MB"}, "fill_disk", {"megabytes": 2, "files": 3, "deleted": True}, "disk limit"),
    ],
)
def test_a_limit_is_named(runner, settings, function, arguments, reason):
    with pytest.raises(LimitError, match=reason):
        runner(**{"job_seconds": 60} | settings)(function, **arguments)


def test_work_within_the_limits_passes(runner):
    run = runner(job_disk="5 MB", job_memory="200 MB")
    run("fill_disk", megabytes=2, files=2)
    assert sum(path.stat().st_size for path in run.folder.iterdir()) == 4 * 10**6


def test_endless_output_is_cut_short(sandboxed):
    assert sandboxed("chatter") == "done"
    assert len(sandboxed.log) <= 20_001
    assert "too much output" in sandboxed.log[-1]


@pytest.mark.parametrize("confine", [True, False])
def test_cancel_stops_the_child_and_what_it_started(runner, confine):
    run, pids = runner(confine=confine), []

    def cancel(fields):
        pids.extend(fields["pids"])
        run.cancel.set()

    with pytest.raises(CancelledError):
        run("hang", helper=True, on_progress=cancel)
    assert len(pids) == 2
    assert not any(map(running, pids))
    assert Runner(run.children, run.root)("echo", value=1) == 1


def test_a_finished_task_leaves_no_process(sandboxed):
    assert not running(sandboxed("leave_helper"))


def test_the_warm_parent_is_replaced_when_it_dies(runner):
    run, killed = runner(), []

    def kill_warm_parent(fields):
        killed.append(psutil.Process(fields["pids"][0]).parent().parent())
        killed[0].kill()
        run.cancel.set()

    with pytest.raises(CancelledError):
        run("hang", on_progress=kill_warm_parent)
    assert survivors([killed[0].pid]) == []
    assert Runner(run.children, run.root)("echo", value=1) == 1


_PARENT = """
import sys
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.sandbox import Children
from tests.isolation.running import Runner

run = Runner(Children(WorkerSettings(), confine=True), sys.argv[1])
run("hang", helper=True, on_progress=lambda fields: print(fields["pids"], flush=True))
"""


def test_everything_dies_with_the_parent(importable_tasks, tmp_path):
    command, root = [sys.executable, "-c", _PARENT, tmp_path], Path(__file__).parents[2]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root, env=environment) as parent:
        try:
            pids = json.loads(parent.stdout.readline())
            family = [process.pid for process in psutil.Process(parent.pid).children(recursive=True)]
        finally:
            parent.kill()
    assert set(pids) < set(family)
    assert survivors(family) == []
