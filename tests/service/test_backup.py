"""Backup and restore, across modes, and what happens to a stored file that is damaged."""

import hashlib
import json

import httpx
import pytest

from packhouse_shared.config import load_config
from packhouse_shared.errors import MachineError
from packhouse_shared.hashing import hash_files
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow


def test_a_backup_moves_a_service_to_a_fleet_and_back(servers, tmp_path, hold):
    with Service(tmp_path / "first") as first:
        token = first.token()
        client = first.client(token)
        done = client.wait(client.submit(quick_config()).id)
        client.download(done.id, tmp_path / "before")
        running = client.submit(quick_config(coreml=hold.order))
        hold.wait()
        assert "2 builds" in first.run("backup", tmp_path / "backup").stdout
        assert "restore only into an empty one" in first.run("restore", tmp_path / "backup", expect=2).stderr
    hold.release()

    for name, backend in (("fleet", servers), ("embedded", None)):
        service = Service(tmp_path / name, backend, lease_seconds=4, attempts=20)
        service.run("restore", tmp_path / "backup")
        with service:
            client = service.client(token)
            assert client.build(done.id) == done and client.logs(done.id)
            client.download(done.id, tmp_path / "after")
            assert hash_files(tmp_path / "after") == hash_files(tmp_path / "before")
            assert client.wait(running.id).status == "succeeded"
            service.run("backup", tmp_path / "backup")

    assert (
        "removed 2 builds"
        in service.run("gc", "--retention-days", "0", env={"PACKHOUSE_GRACE_SECONDS": "0"}).stdout
    )
    assert hash_files(service.folder / "data/blobs") == {}
    next((tmp_path / "backup/blobs").glob("*/??/*")).write_text("rot")
    partly = service.run("restore", tmp_path / "backup", "--data", tmp_path / "empty", expect=1)
    assert "restored 2 builds" in partly.stdout and "is damaged or missing in the backup" in partly.stderr
    assert "neither empty nor" in service.run("backup", tmp_path / "before", expect=2).stderr


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), attempts=1) as running:
        yield running


@pytest.mark.parametrize("size", [10, 3 * 2**20])
def test_a_damaged_artifact_is_never_given_out_and_is_built_again(service, tmp_path, size):
    client, config = service.client(), quick_config()
    build = client.wait(client.submit(config).id)
    next((service.folder / "data/blobs").rglob(client.artifacts(build.id)[0].sha256)).write_bytes(bytes(size))
    with pytest.raises(MachineError, match="damaged"):
        client.download(build.id, tmp_path / "out")
    assert hash_files(tmp_path / "out") == {}
    client.wait(client.submit(config).id)
    client.download(build.id, tmp_path / "out")
    assert len(hash_files(tmp_path / "out")) == 2


def test_a_large_damaged_blob_is_cut_short(service, tmp_path):
    client, file = service.client(), tmp_path / "large"
    file.write_bytes(bytes(3 * 2**20))
    sha256 = client.upload(file)
    next((service.folder / "data/blobs").rglob(sha256)).write_bytes(b"x" * 3 * 2**20)
    with pytest.raises(httpx.RemoteProtocolError):
        service.http().get(f"/v1/blobs/{sha256}")
    assert service.http().head(f"/v1/blobs/{sha256}").status_code == 404


def test_a_damaged_source_is_never_built_and_heals_on_upload(service, tmp_path):
    client, file = service.client(), tmp_path / "model.py"
    file.write_bytes(b"source")
    sha256 = client.upload(file)
    assert sha256 == hashlib.sha256(b"source").hexdigest()
    next((service.folder / "data/blobs").rglob(sha256)).write_bytes(b"sourcE")

    config = quick_config() | {"source": {"python": "model.py:build"}}
    assert "is damaged" in client.wait(client.submit(config, {"model.py": sha256}).id).error.message
    assert client.wait(client.submit(config, {"model.py": client.upload(file)}).id).status == "succeeded"


def damage(service, sha256):
    file = next((service.folder / "data/blobs").rglob(sha256))
    file.write_bytes(bytes(file.stat().st_size))


@pytest.mark.parametrize("reader", ["a resumed download", "a benchmark"])
def test_whoever_finds_a_file_damaged_lets_it_be_uploaded_again(service, tmp_path, reader):
    client, http, file = service.client(), service.http(), tmp_path / "log"
    file.write_text(f"read by {reader}")
    damage(service, sha256 := client.upload(file))
    if reader == "a benchmark":
        reply = http.post("/v1/benchmarks", json={"files": {"log": sha256}})
    else:
        reply = http.get(f"/v1/release-files/{sha256}", headers={"Range": "bytes=3-"})
    assert reply.status_code == 500 and "is damaged" in reply.text
    assert http.get(f"/v1/blobs/{client.upload(file)}").text == file.read_text()


def test_a_release_with_a_damaged_file_ends_and_the_next_check_builds_it_again(service, tmp_path):
    client, config = service.client(), quick_config(targets=["executorch"], executorch="list")
    config["source"]["revision"] = "0" * 40
    (tmp_path / "model.json").write_text(json.dumps(config))
    (tmp_path / "release.yaml").write_text("{app: notes, models: [model.json]}")
    build = client.wait(client.submit_config(load_config(tmp_path / "model.json")).id)
    damage(service, *build.manifest.packages[0].files.values())

    first = service.run("release", "check", tmp_path / "release.yaml", expect=3).stderr
    assert "0 of 1 models to build" in first and "is damaged" in first
    assert [each["status"] for each in service.http().get("/v1/releases").json()["items"]] == ["error"]
    assert "1 of 1 models to build" in service.run("release", "check", tmp_path / "release.yaml").stderr
