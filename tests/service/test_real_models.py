"""The real pipeline behind the API."""

import json

import pytest

from packhouse_shared.config import load_config
from packhouse_shared.hashing import hash_files, hash_path
from tests.support.cli import packhouse
from tests.support.service import Service

pytestmark = pytest.mark.slow

MODEL = """
import torch

def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU()), (torch.randn(2, 8),)
"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("real"), quick=False) as service:
        yield service


def test_a_hub_model_is_built_through_rest(real, tmp_path):
    client = real.client()
    source = {"huggingface": "sentence-transformers/all-MiniLM-L6-v2"}
    build = client.wait(client.submit({"name": "minilm", "source": source, "targets": ["coreml"]}).id)
    assert build.status == "succeeded", (build.error, build.manifest and build.manifest.failures)
    client.download(build.id, tmp_path)
    [package] = build.manifest.packages
    assert package.verification.psnr_db >= 40 and build.manifest.source.revision
    assert hash_path(tmp_path / package.path) == package.sha256


def test_submit_writes_the_same_folder_as_build(real, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    targets = ["coreml", {"format": "coreml", "name": "too-big", "gates": {"max_size": "10 B"}}]
    config = {"name": "tiny", "source": {"python": "model.py:build"}, "targets": targets}
    (tmp_path / "model.json").write_text(json.dumps(config))
    real.run("submit", "model.json", "--out", "remote", cwd=tmp_path, expect=1)
    packhouse("build", "model.json", "--out", "local", cwd=tmp_path, env=real.env, expect=1)
    files = hash_files(tmp_path / "remote")
    assert files == hash_files(tmp_path / "local")
    assert {name.split("/")[0] for name in files} == {"coreml", "rejected", "manifest.json", "report.html"}


def test_a_changed_gate_converts_nothing_and_another_project_everything(real, tmp_path):
    # A model that no other test has put in this server's cache.
    (tmp_path / "model.py").write_text(MODEL.replace("16", "24"))

    def redone(client, min_psnr_db):
        config = {"name": "gated", "source": {"python": "model.py:build"}, "targets": ["coreml"]}
        files, events = {"model.py": client.upload(tmp_path / "model.py")}, []
        build = client.submit(config | {"gates": {"min_psnr_db": min_psnr_db}}, files)
        assert client.wait(build.id, events.append).status == "succeeded"
        return {each.stage for each in events if each.status == "finished" and "cached" not in each.message}

    stages = {"capture", "convert", "verify"}
    assert redone(real.client(), 30) >= stages
    assert redone(real.client(), 31) & stages == {"capture"}
    assert redone(real.client(real.token()), 31) >= stages


def test_a_checkpoint_that_was_left_behind_fails_the_build(real, tmp_path):
    (tmp_path / "best.pt").write_text("weights")
    (tmp_path / "model.py").write_text(f"import os\nis_trained = os.path.exists('best.pt')\n{MODEL}")
    (tmp_path / "model.yaml").write_text("name: tiny\nsource: {python: 'model.py:build'}\ntargets: coreml")
    client = real.client(real.token())
    build = client.wait(client.submit_config(load_config(tmp_path / "model.yaml")).id)
    assert build.status == "failed" and "uses best.pt, which wasn't uploaded" in build.error.message
