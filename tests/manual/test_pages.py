"""Runs each page's commands as they stand, on tiny models. `reading.NOT_RUN` says which are left out."""

import json
import os
import re
import shutil
import sys

import numpy as np
import pytest
import yaml

from packhouse_shared.config import load_config
from packhouse_shared.manifest import Manifest
from tests.bench.runners import log_of
from tests.manual.reading import PAGES, blocks, runnable, sections
from tests.manual.shell import Shell, last
from tests.support.servers import free_port
from tests.support.service import QUICK_PIPELINE, Service
from tests.tasks.checkpoints import bert

pytestmark = pytest.mark.slow

MODEL = """\
import torch
def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh()), (torch.randn(2, 8),)
"""
CONFIG = """\
name: sentiment
version: 3
source: {python: "model.py:build"}
targets: [{format: coreml, min_os: ios16}, executorch, lite]
"""
RELEASE = "app: notes\nmodels:\n  - config: model.yaml\n"
AN_ID = r"\b[0-9a-f]{24}\b"
# For pages that start a server of their own. The README's converts for real, in test_installed.py.
NO_CONVERSION = QUICK_PIPELINE | {"PYTHONPATH": os.pathsep.join([QUICK_PIPELINE["PYTHONPATH"], *sys.path])}
# Pages and sections that need more than the files of `shell`, each with a test of its own.
SPECIAL = {"README.md"}


def page(name):
    SPECIAL.add(name)
    return pytest.mark.parametrize("page", [name])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Service(folder, quick=False, webhook_networks="127.0.0.0/8") as running:
        yield running


@pytest.fixture(scope="module")
def built(server, tmp_path_factory):
    """A folder with a model and its packages, and the id of the server's build of it."""
    folder, client = tmp_path_factory.mktemp("built"), server.client()
    (folder / "model.py").write_text(MODEL)
    (folder / "model.yaml").write_text(CONFIG)
    build = client.wait(client.submit_config(load_config(folder / "model.yaml")).id)
    assert build.status == "succeeded", build
    client.download(build.id, folder / "dist")
    for name in ("out", "sentiment"):
        shutil.copytree(folder / "dist", folder / name)
    (folder / "models").mkdir()
    (folder / "shipped").mkdir()
    pte, ptl = folder / "dist/executorch/Sentiment.pte", folder / "dist/lite/Sentiment.ptl"
    for source, name in ((pte, "."), (pte, "models"), (ptl, "tagger.ptl"), (ptl, "models")):
        shutil.copy(source, folder / name)
    shutil.copy(pte.with_name("selected_operators.yaml"), folder / "shipped/4.2.yaml")
    return folder, build.id


@pytest.fixture
def bare(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def shell(bare, server, built):
    shutil.copytree(built[0], bare.folder, dirs_exist_ok=True)
    bare.write("logs/model.txt", log_of(range(1, 4)))
    bare.env |= {"PACKHOUSE_SERVER": server.url, "ID": built[1]}
    bare.stand_ins |= {"BUILD_ID": built[1], r"\bURL\b": server.url, "--device cuda": "--device cpu"}
    return bare


@page("guide.md")
def test_guide(page, bare):
    config, release = blocks(page, "yaml")
    bert(bare.folder / yaml.safe_load(config)["source"]["huggingface"], "BertForSequenceClassification")
    bare.write("sentiment.yaml", config)
    bare.write("release.yaml", release)
    bare.follow(page)
    for suffix, call in (("kt", "fun classify("), ("swift", "func classify(")):
        (source,) = bare.folder.glob(f"bundled-models/**/SentimentModel.{suffix}")
        assert call in source.read_text()


@page("commands.md")
def test_building(page, bare):
    from transformers import BertConfig, BertModel

    # A folder that has a hub model's name is taken in its place.
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tiny = BertModel(BertConfig(vocab_size=64, **sizes))
    tiny.save_pretrained(bare.folder / "sentence-transformers/all-MiniLM-L6-v2")
    ones = np.ones((1, 128), dtype=np.int64)
    np.savez(bare.folder / "in.npz", input_ids=ones, attention_mask=ones)
    bare.follow(page)
    assert np.load(bare.folder / "out.npz")["last_hidden_state"].shape == (1, 128, 16)


@page("apps.md#operator-lists")
def test_operator_lists(page, shell):
    shell.run("packhouse ops merge tagger.ptl --out app/")
    shell.write("BUCK", 'pt_operator_library(name = "vision", ops = ["aten::conv2d"])\n')
    shell.write("rules.yaml", blocks(page, "yaml")[0])
    shell.follow(page)
    listed = yaml.safe_load((shell.folder / "build/model_operators.yaml").read_text())
    assert {"aten::conv2d", "aten::tanh"} <= set(listed["operators"])


@page("apps.md#can-a-build-load-a-package")
def test_checks(page, shell):
    shell.write("builds.yaml", blocks(page, "yaml")[0])
    shell.follow(page)
    assert 'failures="0"' in (shell.folder / "report.xml").read_text()


@page("apps.md#on-a-server")
def test_apps(page, shell):
    shell.follow(page)
    assert 'failures="0"' in (shell.folder / "report.xml").read_text()


@page("benchmarks.md#")
def test_benchmarks(page, shell):
    del shell.env["PACKHOUSE_SERVER"]
    shell.stand_ins[r"after\.json"] = "before.json"
    shell.follow(page)
    assert "aten." in (shell.folder / "changes.csv").read_text()


@page("releases.md")
def test_releases(page, shell):
    shell.write("release.yaml", RELEASE.replace("notes", "reader"))
    # The last command accepts only a release that was published.
    shell.stand_ins["release check"] = "release check --publish"
    shell.follow(page)
    assert list(shell.folder.glob("bundled-models/**/*.pte"))


@page("service.md#webhooks")
def test_webhooks(page, shell, server):
    shell.write("release.yaml", "app: notes\nmodels: [{name: sentiment, channel: production}]\n")
    shell.stand_ins |= {
        r"https://ci\.example\.com": server.url,
        r"\bID\b": lambda output: re.search(AN_ID, output)[0],
        "DELIVERY": last(r"^(\w+) .*ping"),
    }
    shell.follow(page)
    assert f"{server.url}/hooks/" in shell.output


@page("benchmarks.md#runners")
def test_runners(page, shell, server):
    shell.stand_ins |= {
        r"PACKHOUSE_TOKEN=\.\.\. (.*)": r"\1 &",
        r"https://packhouse\.example\.com": server.url,
        # This runner is no Mac.
        "benchmarks start": "benchmarks start --target executorch",
    }
    shell.follow(page)
    assert "mac-mini  online" in shell.output


@page("service.md#submitting")
def test_rest(page, bare):
    port = str(free_port())
    bare.env |= NO_CONVERSION
    bare.write("model.py", MODEL)
    bare.write("model.yaml", CONFIG)
    save_archive(bare.folder / "model.pt2")
    bare.stand_ins |= {"8400": port, r"\bID\b": last(rf'"id": ?"({AN_ID})"')}
    bare.follow(page)
    assert '"finished"' in bare.output and "event: end" in bare.output

    shutil.rmtree(bare.folder / "dist")
    bare.write("script.py", blocks(page, "python")[0].replace("8400", port))
    bare.run("python script.py")
    assert Manifest.model_validate_json((bare.folder / "dist/manifest.json").read_text()).passed


def save_archive(path):
    import torch

    torch.export.save(torch.export.export(torch.nn.Tanh(), (torch.zeros(2),)), path)


@page("security.md")
def test_security(page, bare):
    bare.stand_ins[r"\bID\b"] = last(r"^(\w+)\t.*\tci$")
    bare.follow(page)
    assert "revoked" in bare.run("packhouse token list")


@page("operations.md")
def test_operations(page, bare, servers):
    fleet, port = servers.new_fleet(), str(free_port())
    bare.env |= fleet | NO_CONVERSION | {"PACKHOUSE_PORT": port}
    empty = " ".join(f"{name}='{value}'" for name, value in servers.new_fleet().items())
    bare.stand_ins |= {rf"(export {name})=.*": rf"\1='{value}'" for name, value in fleet.items()}
    bare.stand_ins |= {
        r"0\.0\.0\.0": "127.0.0.1",
        "/backups": "backups",
        "(packhouse restore)": rf"{empty} \1",
    }
    bare.follow(page)
    assert json.loads(bare.run(f"curl 127.0.0.1:{port}/readyz")) == {"status": "ok"}


OTHERS = [part for name in PAGES if name not in SPECIAL for part in sections(name) if part not in SPECIAL]


@pytest.mark.parametrize("page", [part for part in OTHERS if runnable(part)])
def test_any_other_section(page, shell):
    shell.follow(page)
