"""A server's copy of a `python` source makes the same model as the owner's, or says what it lacks."""

import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

from packhouse_shared.config import bundle, load_config, parse_submitted
from packhouse_shared.config.left_behind import LISTING, add_stand_ins
from packhouse_shared.errors import InputError
from packhouse_workers.sources.load import load_source
from packhouse_workers.sources.stand_ins import watching_stand_ins

TRAINED = {"weight": torch.full((1, 1), 7.0)}
SCRIPT = """
import contextlib, glob, os, pathlib, sys, torch
from safetensors.torch import load_file
def build():
    model = torch.nn.Linear(1, 1, bias=False)
    load = lambda path: model.load_state_dict(torch.load(path))
    {}
    return model
"""


@pytest.fixture
def on_a_server(tmp_path, monkeypatch):
    """Gives the weight of the model that a server loads."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    project, server = tmp_path / "work/project", tmp_path / "server"
    for folder in ("runs/1", ".kept", "src/own_layers", "other/far_layers", "../code"):
        (project / folder).mkdir(parents=True)
    for name in ("best.pt", "runs/1/last.pt", ".kept/best.pt"):
        torch.save(TRAINED, project / name)
    save_file(TRAINED, project / "best.safetensors")
    for package in ("src/own_layers", "other/far_layers"):
        (project / package / "__init__.py").write_text("from .where import FILE")
        (project / package / "where.py").write_text("FILE = 'best.pt'")

    def weight(line, files=(), script="model.py"):
        (project / script).write_text(SCRIPT.format(line))
        source = {"python": f"{script}:build", "files": list(files)}
        (project / "m.yaml").write_text(f"name: m\ntargets: coreml\nsource: {source}")
        sent = bundle(load_config(project / "m.yaml"))
        shutil.rmtree(server, ignore_errors=True)
        for name, data in (
            {name: file.read_bytes() for name, file in sent.files.items()} | sent.made
        ).items():
            (server / name).parent.mkdir(parents=True, exist_ok=True)
            (server / name).write_bytes(data)
        add_stand_ins(server)
        with watching_stand_ins(server):
            return load_source(parse_submitted(sent.config, sent.hashes()), server, None).module.weight.item()

    return weight


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("if os.path.exists('best.pt'): load('best.pt')", "best.pt"),
        ("if (path := pathlib.Path(__file__).parent / 'best.pt').is_file(): load(path)", "best.pt"),
        ("for path in glob.glob('runs/*/*.pt'): load(path)", "runs/1/last.pt"),
        ("if os.path.exists('.kept/best.pt'): load('.kept/best.pt')", ".kept/best.pt"),
        ("with contextlib.suppress(BaseException): load('best.pt')", "best.pt"),
        (
            "with contextlib.suppress(Exception): model.load_state_dict(load_file('best.safetensors'))",
            "best.safetensors",
        ),
    ],
)
def test_touching_a_file_that_was_not_uploaded_fails_and_names_it(on_a_server, line, file):
    with pytest.raises(InputError, match=f"uses {file}, which wasn't uploaded"):
        on_a_server(line)
    assert on_a_server(line, [file]) == 7


def test_a_file_that_the_owner_lacks_too_may_be_looked_for(on_a_server):
    assert on_a_server("load('newer.pt' if os.path.exists('newer.pt') else 'best.pt')", ["best.pt"]) == 7


def test_a_script_outside_the_configs_folder_still_runs_in_it(on_a_server):
    assert on_a_server("if os.path.exists('best.pt'): load('best.pt')", ["best.pt"], "../code/model.py") == 7


def test_a_src_layout_is_uploaded_and_any_other_is_named(on_a_server):
    assert on_a_server("import own_layers; load(own_layers.FILE)", ["best.pt"]) == 7
    with pytest.raises(InputError, match=r"uses other/far_layers/__init__\.py"):
        on_a_server("sys.path.append('other'); import far_layers")


@pytest.mark.parametrize(
    "listing", ['{"files": ["../out"]}', '{"folder": "/"}', '{"files": ["a", "a/b"]}', "["]
)
def test_a_bad_listing_is_refused(tmp_path, listing):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / LISTING).write_text(listing)
    with pytest.raises(InputError, match=LISTING):
        add_stand_ins(tmp_path / "in")
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
