"""`packhouse serve` with no settings, and the commands that talk to it."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.cli import packhouse
from tests.support.servers import free_port, wait_for
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("local")) as service:
        yield service


def write_config(folder, **config):
    (folder / "model.json").write_text(json.dumps(quick_config(**config)))
    return folder / "model.json"


@pytest.mark.parametrize(
    ("orders", "code", "files", "words"),
    [
        ({}, 0, ["coreml", "manifest.json", "report.html"], "passed"),
        ({"coreml": "miss"}, 1, ["manifest.json", "rejected", "report.html"], "missed a gate"),
        ({"capture": "raise RefusedError"}, 1, ["manifest.json", "report.html"], "raised RefusedError"),
        ({"capture": "raise InputError"}, 2, [], "raised InputError"),
        ({"capture": "raise MachineError"}, 3, [], "gave up after 3 attempts"),
    ],
)
def test_submit_ends_as_build_would(local, tmp_path, orders, code, files, words):
    result = local.run(
        "submit", write_config(tmp_path, **orders), "--out", tmp_path / "out", "-v", expect=code
    )
    assert sorted(os.listdir(tmp_path / "out")) == files
    assert words in (result.stdout if code < 2 else result.stderr)
    assert "[capture] capture of" in result.stderr


def test_submit_uploads_each_file_once(local, tmp_path):
    (tmp_path / "layers.py").write_text("GREETING = 'hello from a sibling'")
    (tmp_path / "net.py").write_text("import layers\ndef build(): pass")
    (tmp_path / "unrelated.txt").write_text("stays here")
    (tmp_path / "model.yaml").write_text("name: net\nsource: {python: 'net.py:build'}\ntargets: [coreml]")

    def stored():
        local.run("submit", tmp_path / "model.yaml", "--out", tmp_path / "out")
        files = (local.folder / "data/blobs/default").glob("*/*")
        return {file.read_bytes(): file.stat().st_ino for file in files}

    first = stored()
    assert {(tmp_path / name).read_bytes() for name in ("layers.py", "net.py")} <= first.keys()
    assert b"stays here" not in first
    second = stored()
    assert first.items() <= second.items()
    # The listing of what was left behind now names the output folder's files too.
    assert all(
        b"out/manifest.json" in content or len(content) == 64 for content in second.keys() - first.keys()
    )


def test_the_builds_commands(local, tmp_path, hold):
    config = write_config(tmp_path, name="followed", capture=hold.order)
    cancelled = local.run("submit", config, "--no-wait").stdout.strip()
    assert local.run("builds", "cancel", cancelled).stdout == "cancelled\n"
    assert (
        "was cancelled" in local.run("builds", "wait", cancelled, "--out", tmp_path / "out", expect=3).stderr
    )
    hold.release()
    finished = local.run("submit", config, "--no-wait").stdout.strip()
    local.run("builds", "wait", finished, "--out", tmp_path / "out")
    assert (tmp_path / "out/coreml").is_dir()
    assert "convert of followed" in local.run("builds", "logs", finished).stdout
    assert local.run("builds", "list", "--name", "followed").stdout.split()[::6] == [finished, cancelled]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_without_a_token_only_this_machine_and_site_are_answered(local, headers, status):
    assert local.http().get("/v1/builds", headers=headers).status_code == status


def test_mistakes_in_starting_are_explained(local, tmp_path):
    port = local.url.rpartition(":")[2]
    for arguments, env, words in [
        (["serve", "--host", "0.0.0.0", "--data", tmp_path], {}, "PACKHOUSE_TOKEN"),
        (["serve", "--port", port, "--data", tmp_path], {}, "can't listen"),
        (["serve", "--port", "0"], {}, "another `packhouse serve`"),
        (["serve"], {"PACKHOUSE_REDIS_URL": "redis://127.0.0.1:1"}, "also needs PACKHOUSE_DATABASE_URL"),
        (["serve"], {"PACKHOUSE_JOB_MEMORY": "plenty"}, "PACKHOUSE_JOB_MEMORY"),
        (["worker"], {}, "a worker needs"),
        (["gc", "--data", tmp_path / "none"], {}, "holds no records"),
        (["token", "create", "--scope", "reed"], {}, "did you mean 'read'"),
        (["builds", "list", "--server", "ftp://x"], {}, "not a server's address"),
    ]:
        assert words in local.run(*arguments, env=env, expect=2).stderr


def test_no_server_is_said_at_once(tmp_path):
    arguments = ["--server", f"127.0.0.1:{free_port()}", "--out", tmp_path / "out"]
    assert "can't reach" in packhouse("submit", write_config(tmp_path), *arguments, expect=3).stderr


def test_the_client_imports_nothing_heavy(local):
    command = [sys.executable, "-X", "importtime", "-m", "packhouse", "builds", "list", "--server", local.url]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "httpx" in imports and not re.search(r"\b(torch|numpy|sqlalchemy|fastapi|celery|boto3)\b", imports)


def test_the_first_token_closes_the_server_for_good(tmp_path):
    with Service(tmp_path) as service:
        secret = service.run("token", "create", "--scope", "Read, run_code", "--expires", "1d").stdout.strip()
        assert "PACKHOUSE_TOKEN" in service.run("builds", "list", expect=2).stderr
        service.run("builds", "list", env={"PACKHOUSE_TOKEN": secret})
        token_id, _, scopes, end, _ = service.run("token", "list").stdout.split("\t")
        assert scopes == "read,run-code" and end.startswith("until")
        service.run("token", "revoke", token_id)
        assert [service.http(token).get("/v1/builds").status_code for token in (secret, None)] == [401, 401]
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize("victims", ["server", "server and worker", "worker"])
def test_builds_and_a_waiting_submit_survive_a_kill(tmp_path, hold, victims):
    service = Service(tmp_path, embedded_jobs=1)
    service.env["TMPDIR"] = tempfile.mkdtemp(dir=tmp_path)
    with service, ThreadPoolExecutor() as pool:
        config = write_config(tmp_path, coreml=hold.order)
        waiting = pool.submit(service.run, "submit", config, "--out", tmp_path / "out")
        worker = psutil.Process(hold.wait()[0][2])
        queued = service.client().submit(quick_config())
        if "worker" in victims:
            worker.kill()
        if "server" in victims:
            service.api.kill()
            wait_for(lambda: has_ended(worker), "the worker to end")
            service.api.start()
        hold.wait(2)
        hold.release()
        assert waiting.result().stderr.count("ok     capture") == 1
        assert (tmp_path / "out/coreml").is_dir()
        assert service.client().wait(queued.id).status == "succeeded"
        assert len(os.listdir(tmp_path / "data/work")) == 1
    assert os.listdir(service.env["TMPDIR"]) == []


def test_sigterm_stops_the_server_and_keeps_the_build(tmp_path, hold):
    with Service(tmp_path, attempts=1) as service:
        build = service.client().submit(quick_config(capture=hold.order))
        worker = psutil.Process(hold.wait()[0][2])
        service.api.send(signal.SIGTERM)
        assert service.api.popen.wait(120) == 0 and has_ended(worker)
        hold.release()
        service.api.start()
        assert service.client().wait(build.id).status == "succeeded"


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
