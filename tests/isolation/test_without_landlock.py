"""A seccomp filter on a process that the test starts makes Landlock fail, as it does on older kernels."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

_SCRIPT = """
import ctypes, json, os, struct, sys

steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | int(sys.argv[2])), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0
os.environ["HF_TOKEN"] = "hunter2"

from packhouse_shared.errors import RefusedError
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.sandbox import Children, sandbox_support
from tests.isolation.running import Runner

with Children(WorkerSettings(), confine=True) as children:
    run = Runner(children, sys.argv[1])
    seen = {**vars(sandbox_support()), "isolated": children.isolated, "environment": run("environment")}
    for how in ("symlink", "link"):
        try:
            run("touch", how=how, path=sys.argv[3])
        except RefusedError as error:
            seen[how] = [error.message, os.listdir(run.folder)]
    try:
        run("leave_fifo")
    except RefusedError as error:
        seen["fifo"] = [error.message, os.listdir(run.folder)]
print(json.dumps(seen))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EOPNOTSUPP], ids=["absent", "switched off"])
def test_the_lack_is_reported_and_the_other_guards_hold(importable_tasks, tmp_path, error):
    (outside := tmp_path / "outside").touch()
    command = [sys.executable, "-c", _SCRIPT, tmp_path, str(error), outside]
    seen = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=120))
    assert not seen["available"]
    assert not seen["isolated"]
    assert "Landlock is missing" in seen["reason"]
    assert "hunter2" not in str(seen["environment"])
    for how, kind in {"symlink": "a symbolic link", "link": "a hard link", "fifo": "a FIFO"}.items():
        message, left = seen[how]
        assert kind in message
        assert left == []
