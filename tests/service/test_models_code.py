"""A model's own code, as the service runs it: confined, limited, and refused where it can't be confined."""

import socket
import sys

import pytest

from packhouse.client import Client, RequestError
from packhouse_workers.sandbox import sandbox_support
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow

# Makes every process of the service find what it would on a kernel without Landlock.
OLD_KERNEL = """
from packhouse_workers.sandbox import landlock
landlock.version = lambda: 0
"""


def submit(client, folder, source):
    (folder / "model.py").write_text(source)
    config = quick_config(capture="child") | {"source": {"python": "model.py:build"}}
    return client.submit(config, {"model.py": client.upload(folder / "model.py")}).id


def test_a_model_past_its_limits_fails_alone(backend, tmp_path):
    limits = {"job_memory": "300 MB", "job_seconds": 8, "allow_unsandboxed": True}
    with Service(tmp_path, backend, workers=2, **limits) as service:
        client = service.client(service.token())
        endless = submit(client, tmp_path, "import time\ndef build(): time.sleep(9999)")
        greedy = submit(
            client, tmp_path, "import time\ndef build(): _ = b'x' * 400_000_000; time.sleep(9999)"
        )
        assert client.wait(client.submit(quick_config()).id).status == "succeeded"
        for build_id, reason in ((greedy, "memory limit of 300 MB"), (endless, "time limit of 8 s")):
            assert reason in client.wait(build_id).manifest.failures[0].message
            assert client.jobs(build_id)[0].attempts == 1


def test_a_job_that_never_ends_is_timed_out(tmp_path, hold):
    with Service(tmp_path, attempt_seconds=0.5) as service:
        client = service.client()
        build = client.wait(client.submit(quick_config(capture=hold.order)).id)
        assert "PACKHOUSE_ATTEMPT_SECONDS" in build.manifest.failures[0].message


def test_a_model_sees_nothing_of_the_service(tmp_path):
    if not sandbox_support().available:
        pytest.skip(sandbox_support().reason)
    with Service(tmp_path, token="operator") as service, socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"""
import os, socket
def build():
    print("variables", [name for name in os.environ if name.startswith("PACKHOUSE")])
    for attempt in (
        lambda: open({str(tmp_path / "data/records.sqlite")!r}),
        lambda: os.listdir({str(tmp_path / "data/work")!r}),
        lambda: socket.create_connection({listener.getsockname()!r}),
    ):
        try:
            print("allowed", attempt())
        except PermissionError:
            print("denied")
"""
        client = service.client("operator")
        build = client.wait(submit(client, tmp_path, source))
        assert client.logs(build.id)[1:5] == ["[capture] variables []", *["[capture] denied"] * 3]


@pytest.fixture
def without_sandbox(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("stands in for an old Linux")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "owner"))
    (tmp_path / "sitecustomize.py").write_text(OLD_KERNEL)

    def make(**settings):
        service = Service(tmp_path, **settings)
        service.env["PYTHONPATH"] += f":{tmp_path}"
        return service

    return make


@pytest.mark.parametrize("allowed", [False, True])
def test_without_a_sandbox_a_shared_server_runs_code_only_by_consent(without_sandbox, tmp_path, allowed):
    with without_sandbox(token="operator", allow_unsandboxed=allowed) as service:
        client = service.client("operator")
        build = client.wait(submit(client, tmp_path, "def build(): pass"))
        assert (build.status == "succeeded") == allowed
        assert allowed or "PACKHOUSE_ALLOW_UNSANDBOXED" in build.error.message
        assert client.wait(client.submit(quick_config()).id).status == "succeeded"
        assert f"run code {'run unconfined' if allowed else 'are refused'}" in service.api.output()


def test_without_a_sandbox_or_tokens_only_the_owner_runs_code(without_sandbox, tmp_path, monkeypatch):
    with without_sandbox() as service:
        with Client(service.url.replace("127.0.0.1", "localhost")) as owner:
            build = owner.wait(submit(owner, tmp_path, "def build(): pass"))
        assert build.status == "succeeded"
        (file,) = (tmp_path / "owner/packhouse").iterdir()
        assert file.stat().st_mode & 0o077 == 0

        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "neighbour"))
        for neighbour in (service.client(), service.client("guess")):
            with pytest.raises(RequestError, match="needs a token, as this server has no sandbox"):
                submit(neighbour, tmp_path, "def build(): pass")
        assert neighbour.wait(neighbour.submit(quick_config()).id).status == "succeeded"
        retry = service.http().post(f"/builds/{build.id}/retry", headers={"Origin": service.url})
        assert retry.status_code == 403 and "no sandbox" in retry.text
        service.api.popen.terminate()
        service.api.popen.wait(60)
    assert not file.exists()
