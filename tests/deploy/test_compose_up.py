import hashlib
import json
import signal

import httpx
import psycopg
import pytest
import redis

from tests.deploy.files import images
from tests.deploy.local_compose import LocalCompose, modules_outside
from tests.support.cli import packhouse

pytestmark = pytest.mark.slow

MODEL = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh()).eval(), (torch.randn(2, 8),)
"""
CONFIG = {"name": "tiny", "source": {"python": "model.py:build"}, "targets": [{"format": "lite"}]}


@pytest.fixture(scope="module")
def fleet():
    with LocalCompose() as fleet:
        fleet.up()
        yield fleet


def new_token(fleet, scopes):
    """As `docker compose exec api packhouse token create` does."""
    token = packhouse("token", "create", "--scope", scopes, env=fleet.containers["api"].env)
    return token.stdout.strip()


def test_the_api_image_holds_no_torch():
    assert images()["api"].extras == ["server"]
    assert not any("torch" in step for step in images()["api"].all("RUN"))
    assert {"torch", "coremltools", "executorch", "transformers"} <= set(modules_outside("server"))


def test_a_build_goes_through(fleet, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "tiny.json").write_text(json.dumps(CONFIG))
    server, token = fleet.moved("api", "http://api:8400"), new_token(fleet, "read,build,run-code")
    packhouse(
        "submit",
        "tiny.json",
        "--server",
        server,
        "--out",
        "out",
        cwd=tmp_path,
        env={"PACKHOUSE_TOKEN": token},
    )
    (package,) = json.loads((tmp_path / "out/manifest.json").read_text())["packages"]
    assert package["verification"]["passed"]
    assert hashlib.sha256((tmp_path / "out" / package["path"]).read_bytes()).hexdigest() == package["sha256"]


def test_the_runner_attaches_with_only_its_token(fleet):
    fleet.set("PACKHOUSE_RUNNER_TOKEN", new_token(fleet, "runner"))
    runner = fleet.start("runner")
    admin = {"Authorization": f"Bearer {fleet.secrets['PACKHOUSE_ADMIN_TOKEN']}"}
    with httpx.Client(trust_env=False, timeout=60, headers=admin) as http:
        runner.answers = lambda: http.get(fleet.moved("api", "http://api:8400/v1/runners")).json()["items"]
        runner.wait_until_ready()
    runner.send(signal.SIGTERM)
    assert runner.popen.wait(120) == 0


def test_every_server_asks_for_its_secret(fleet):
    builds = fleet.moved("api", "http://api:8400/v1/builds")
    with httpx.Client(trust_env=False, timeout=60) as http:
        assert http.get(builds).status_code == 401
        admin = {"Authorization": f"Bearer {fleet.secrets['PACKHOUSE_ADMIN_TOKEN']}"}
        assert http.get(builds, headers=admin).status_code == 200
        assert http.get(fleet.moved("api", "http://seaweedfs:8333/packhouse")).status_code == 403
    with pytest.raises(redis.AuthenticationError), redis.Redis("127.0.0.1", fleet.ports["6379"]) as client:
        client.ping()
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(fleet.moved("api", "postgresql://packhouse:wrong@postgres:5432/packhouse"))


def test_a_worker_stops_cleanly_and_health_checks_can_fail(fleet):
    worker = fleet.containers["worker"]
    worker.send(signal.SIGTERM)
    assert worker.popen.wait(120) == 0
    for name in ("postgres", "redis", "seaweedfs"):
        assert fleet.containers[name].answers()
        fleet.containers[name].stop()
        assert not fleet.containers[name].answers()
    assert not fleet.containers["api"].answers()
