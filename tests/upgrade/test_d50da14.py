"""What commit d50da14 stored must still open whole. `record.sh` made the archive, with that commit's code."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from packhouse_shared.hashing import hash_files
from tests.support.cli import packhouse
from tests.support.service import Service

pytestmark = pytest.mark.slow


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("d50da14.tar.xz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


def holds(new, old):
    """A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def packages(folder):
    return {path: sha256 for path, sha256 in hash_files(folder).items() if "/" in path}


@pytest.mark.parametrize("source", ["data", "backup", "backup into a fleet"])
def test_a_service_has_all_that_it_had(old, tmp_path, source, request):
    service = Service(tmp_path / "new", request.getfixturevalue("servers") if "fleet" in source else None)
    if source == "data":
        shutil.copytree(old / "data", service.folder / "data")
    else:
        assert "1 builds and 22 files" in service.run("restore", old / "backup").stdout
    token = (old / "token").read_text().strip()
    lock = json.loads((old / "packhouse.lock").read_text())
    build_id = lock["models"][0]["build_id"]
    with service:
        client, http = service.client(token), service.http(token)
        manifest = http.get(f"/v1/builds/{build_id}/artifacts/manifest.json").content
        assert manifest == (old / "dist/manifest.json").read_bytes()
        events = []
        assert client.wait(build_id, events.append).manifest.passed and events
        client.download(build_id, tmp_path / "dist")
        assert packages(tmp_path / "dist") == packages(old / "dist")

        delivered = http.get("/v1/delivery/apps/notes/1.0-android/tiny").raise_for_status().json()
        assert delivered["version"] == "1"
        http.cookies.set("packhouse_token", token)
        pages = ["/models/tiny", "/apps/notes"]
        for kind in ("builds", "releases", "benchmarks", "webhooks"):
            (item,) = http.get(f"/v1/{kind}").json()["items"]
            pages += [f"/{kind}", f"/{kind}/{item['id']}"]
        assert [page for page in pages if http.get(page).status_code != 200] == []

        signed_in = {"PACKHOUSE_TOKEN": token}
        assert service.run("release", "key", env=signed_in).stdout == (old / "packhouse.pub").read_text()
        if source == "data":
            service.run("release", "fetch", "--out", "bundled", cwd=old, env=signed_in)
            service.run("release", "verify", "--key", "packhouse.pub", "--out", "bundled", cwd=old)
            service.run("builds", "wait", build_id, "--out", old / "dist", env=signed_in)
        assert "1 builds and 22 files" in service.run("backup", old / "backup").stdout


def test_an_empty_service_leaves_its_backup_alone(old, tmp_path):
    before = hash_files(old / "backup")
    packhouse("migrate", "--data", tmp_path / "empty")
    refusal = packhouse("backup", old / "backup", "--data", tmp_path / "empty", expect=2)
    assert "another service" in refusal.stderr and hash_files(old / "backup") == before


def test_its_lock_and_manifest_are_read_whole(old):
    from packhouse.release.pinned import Lock
    from packhouse_shared.manifest import Manifest

    for model, file in ((Manifest, "dist/manifest.json"), (Lock, "packhouse.lock")):
        text = (old / file).read_text()
        assert holds(model.model_validate_json(text).model_dump(mode="json"), json.loads(text))
    packhouse("release", "verify", "--key", "packhouse.pub", "--published", cwd=old)
    packhouse("ops", "merge", "dist/manifest.json", "--out", "lists", cwd=old)
    assert "aten::relu" in (old / "lists/selected_operators.yaml").read_text()


@pytest.mark.parametrize("package", ["coreml/Tiny.mlpackage", "executorch/Tiny.pte", "lite/Tiny.ptl"])
def test_its_packages_give_the_sources_answer(old, package):
    torch.manual_seed(0)
    source, values = (
        torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU()),
        torch.tensor([[-2.0, 1, -3, 2]]),
    )
    np.savez(old / "in.npz", values.numpy())
    packhouse("inspect", old / "dist" / package)
    packhouse("run", old / "dist" / package, "--inputs", old / "in.npz", "--out", old / "out.npz")
    (answer,) = np.load(old / "out.npz").values()
    assert answer.any()
    np.testing.assert_allclose(answer, source(values).detach(), atol=0.01)
