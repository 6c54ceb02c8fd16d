"""Each refusal is paired with an unconfined child that succeeds, so that none passes by accident."""

import os
import re
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from packhouse_workers.sandbox.seccomp import NUMBERS


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "other-job" / "secret.txt"
    path.parent.mkdir()
    path.write_text("private")
    path.chmod(0o640)
    return path


def state(path):
    return os.listdir(path.parent), path.read_text(), path.stat().st_mode, path.stat().st_nlink


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["loopback", "unix"])
def test_no_network(sandboxed, runner, family, kind):
    with socket.socket(family, kind) as listener, tempfile.TemporaryDirectory() as short:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"{short}/socket")
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        receive = listener.accept if kind == socket.SOCK_STREAM else lambda: listener.recv(9)
        arguments = {"family": family, "kind": kind, "address": listener.getsockname()}

        assert sandboxed("reach", **arguments) == "EPERM"
        with pytest.raises(BlockingIOError):
            receive()

        assert runner(confine=False)("reach", **arguments) is None
        listener.settimeout(60)
        assert receive()


@pytest.mark.parametrize("fork", [True, False])
def test_no_credentials_in_the_environment(runner, monkeypatch, fork):
    for name in ("PACKHOUSE_DATABASE_URL", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "ANY_OTHER_NAME"):
        monkeypatch.setenv(name, "hunter2")
    run = runner(fork=fork)
    seen = run("environment")
    assert "hunter2" not in str(seen)
    assert Path(seen["HOME"]).is_relative_to(run.folder)
    assert runner(confine=False, fork=fork)("environment")["HF_TOKEN"] == "hunter2"


@pytest.mark.parametrize(
    "how", ["read", "list", "write", "truncate", "create", "delete", "move", "link", "symlink"]
)
def test_other_folders_are_closed(sandboxed, runner, secret, how):
    before = state(secret)
    assert sandboxed("touch", how=how, path=str(secret)) in ("EACCES", "EXDEV")
    assert state(secret) == before
    assert runner(confine=False)("touch", how=how, path=str(secret)) is None


def test_programs_that_it_starts_are_confined_too(sandboxed, secret):
    assert sandboxed("read_through_a_program", path=str(secret)) == ""
    assert sandboxed("read_through_a_program", path=str(secret), read=[secret]) == "private"


@pytest.mark.parametrize("how", ["write", "truncate", "create", "delete", "move", "link", "chmod", "fchmod"])
def test_inputs_stay_unchanged(sandboxed, secret, how):
    before = state(secret)
    sandboxed("touch", how=how, path=str(secret), read=[secret.parent])
    assert state(secret) == before


def test_inputs_can_be_copied(sandboxed, secret):
    assert sandboxed("touch", how="copy", path=str(secret), read=[secret]) is None
    assert (sandboxed.folder / "copied").read_text() == "private"


def test_its_own_files_take_a_mode_but_not_a_dangerous_one(sandboxed):
    sandboxed("set_own_mode")
    assert stat.S_IMODE((sandboxed.folder / "own").stat().st_mode) == 0o755


def test_other_processes_are_out_of_reach(sandboxed, runner):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        environ = f"/proc/{other.pid}/environ"
        assert sandboxed("touch", how="read", path=environ) == "EACCES"
        assert sandboxed("send_signal", pid=other.pid) == "EPERM"
        assert other.poll() is None

        unconfined = runner(confine=False)
        assert unconfined("touch", how="read", path=environ) is None
        assert unconfined("send_signal", pid=other.pid) is None
        assert other.wait(60) < 0


def test_nothing_passes_from_one_child_to_the_next(sandboxed):
    assert [sandboxed("remember", value=value) for value in "ab"] == [None, None]


@pytest.mark.parametrize(("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_system_call_numbers_match_the_kernels_headers(column, header):
    if not (found := next(Path("/usr/include").glob(header), None)):
        pytest.skip("no kernel headers")
    known = {
        name: int(n) for name, n in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", found.read_text())
    }
    assert {name: numbers[column] for name, numbers in NUMBERS.items()} == {n: known.get(n) for n in NUMBERS}
