"""A cached stage equals a fresh one, and any change to what went into it is a miss."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch

import packhouse
import packhouse_workers
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_path
from packhouse_workers.pipeline import Context, StageCache, keys

MODEL = """
import os
from widths import WIDTH
def build():
    model = nn.Linear(4, WIDTH)
    model.bias.data += torch.load("shift.pt") + torch.jit.load("other.pt").weight.sum()
    model.bias.data += float(os.environ.get("MODEL_SHIFT", 0))
    return model, (torch.randn(1, 4),)
"""


def redone(built):
    finished = (event for event in built.passed().events if event.status == "finished")
    return {
        f"{event.target or ''} {event.stage}".strip() for event in finished if "cached" not in event.message
    }


@pytest.mark.slow
def test_only_what_a_change_reaches_is_redone(build, tmp_path_factory, monkeypatch):
    folder, cache = build.folder, StageCache(tmp_path_factory.mktemp("stages"), 10**9)
    config = {"targets": ["coreml"], "samples": "samples.npz", "cache": cache}
    everything = {"capture", "coreml convert", "coreml verify"}

    def save_script():
        torch.jit.script(torch.nn.Linear(1, 1)).save(folder / "other.pt")

    def save_samples():
        np.savez(folder / "samples.npz", input=np.random.rand(6, 4))

    (folder / "widths.py").write_text("WIDTH = 3\n")
    torch.save(torch.tensor(1.0), folder / "shift.pt")
    save_script()
    save_samples()
    fresh = build(MODEL, **config)
    assert redone(fresh) == everything
    again = build(**config)
    assert redone(again) == {"capture"}
    assert hash_path(again.out) == hash_path(fresh.out)

    assert redone(build(**config, gates={"min_psnr_db": 35})) == {"capture"}
    assert not build(**config, gates={"max_size": 10}).manifest.passed
    assert redone(build(**config | {"targets": ["coreml", "executorch"]})) == {
        "capture",
        "executorch convert",
        "executorch verify",
    }
    assert redone(build(**config | {"targets": [{"format": "coreml", "min_os": "ios18"}]})) == everything
    changes = {
        "undeclared weights": lambda: torch.save(torch.tensor(2.0), folder / "shift.pt"),
        "weights that native code reads": save_script,
        "an imported module": lambda: (folder / "widths.py").write_text("WIDTH = 20\n"),
        "the script": lambda: (folder / "model.py").write_text(
            (folder / "model.py").read_text().replace("+= torch.load", "-= torch.load")
        ),
        "the samples": save_samples,
        "a tool": lambda: monkeypatch.setitem(keys.tool_versions(), "torch", "0.0"),
    }
    for name, change in changes.items():
        change()
        assert redone(build(**config)) == everything, name


HIDDEN_READS = """
from pathlib import Path
import os, safetensors.numpy
def build():
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.weight)
    model.bias.data.fill_(float(Path("shift").read_text()) if os.path.exists("shift") else 0)
    model.bias.data += safetensors.numpy.load_file(max(Path().glob("*.st"), key=os.path.getmtime))["b"][0]
    return model, (torch.randn(1, 1),)
"""


@pytest.mark.slow
def test_a_python_source_gives_what_it_reads_now_however_it_reads_it(build, tmp_path_factory):
    cache, folder = StageCache(tmp_path_factory.mktemp("stages"), 10**9), build.folder

    def save(name, value):
        safetensors.numpy.save_file({"b": np.array([value], np.float32)}, folder / name)

    def answer():
        built = build(HIDDEN_READS, targets=["coreml"], cache=cache).passed()
        return built.run("coreml", input=torch.ones(1, 1))["output"].item()

    save("old.st", 8)
    os.utime(folder / "old.st", (1, 1))
    save("new.st", 1)
    assert answer() == 1
    (folder / "shift").write_text("2")
    assert answer() == 3
    save("new.st", 4)
    assert answer() == 6
    os.utime(folder / "new.st", (0, 0))
    assert answer() == 10


def save_archive(folder, bias=0.0):
    model = torch.nn.Linear(4, 2)
    model.bias.data.fill_(bias)
    torch.export.save(torch.export.export(model, (torch.randn(1, 4),)), folder / "model.pt2")
    return {"source": {"file": "model.pt2"}, "targets": ["coreml"]}


@pytest.mark.slow
def test_a_file_that_is_replaced_during_its_capture_is_not_kept(build, tmp_path_factory):
    cache, config = StageCache(tmp_path_factory.mktemp("stages"), 10**9), save_archive(build.folder)
    (build.folder / "model.yaml").write_text(json.dumps(config | {"name": "model"}))

    newer = tmp_path_factory.mktemp("newer")
    save_archive(newer, bias=1.0)

    def replace_it(event):
        if event.message == "exporting forward":
            (newer / "model.pt2").replace(build.folder / "model.pt2")

    with pytest.raises(InputError, match=r"model\.pt2 changed while it was being read"):
        packhouse.build(
            build.folder / "model.yaml",
            build.folder / "out",
            Context(build.children, replace_it, cache=cache),
        )
    assert not list(cache.folder.glob("*"))


def test_our_own_data_files_are_part_of_every_key(tmp_path, monkeypatch):
    monkeypatch.setattr(packhouse_workers, "__path__", [str(tmp_path)])
    monkeypatch.setattr(keys, "_own_files", keys._own_files.__wrapped__)
    (tmp_path / "table.txt").write_text("one")
    before = keys.key()
    (tmp_path / "table.txt").write_text("two")
    assert keys.key() != before


def files(folder, size):
    folder.mkdir()
    (folder / "data").write_bytes(os.urandom(size))
    return folder


@pytest.mark.parametrize("damaged", ["entry", "files/data"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damaged):
    cache = StageCache(tmp_path / "cache", 10**6)
    cache.store("key", {"answer": 41}, files(tmp_path / "made", 100))
    (victim,) = cache.folder.glob(f"*/{damaged}")
    victim.write_bytes(
        victim.read_bytes().replace(b"41", b"42")[:99]
        if damaged != "entry"
        else victim.read_bytes().replace(b": 41", b": 42")
    )
    assert cache.restore("key", tmp_path / "out") is None
    assert not any((tmp_path / "out").glob("*"))
    cache.store("key", {"answer": 41}, tmp_path / "made")
    assert cache.restore("key", tmp_path / "out").result == {"answer": 41}


def test_the_least_recently_used_entries_go_first(tmp_path):
    cache = StageCache(tmp_path / "cache", 2500)
    for age, key in enumerate("ab"):
        cache.store(key, key, files(tmp_path / key, 1000))
        os.utime(max(cache.folder.iterdir(), key=os.path.getmtime), (age, age))
    assert cache.restore("a", tmp_path / "out")
    cache.store("c", "c", files(tmp_path / "c", 1000))
    assert [key for key in "abc" if cache.restore(key)] == ["a", "c"]


def test_concurrent_builds_never_see_half_an_entry(tmp_path):
    cache = StageCache(tmp_path / "cache", 10**6)

    def use(number):
        made = files(tmp_path / f"made{number}", 5000)
        cache.store("key", hash_path(made), made)
        entry = cache.restore("key", tmp_path / f"out{number}")
        return entry and entry.result == hash_path(tmp_path / f"out{number}")

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(use, range(100)))
    assert False not in results and True in results


def test_a_cache_that_cannot_be_written_loses_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert (
        StageCache(tmp_path / "file/cache", 10**6).store("key", 7, files(tmp_path / "made", 10)).result == 7
    )


@pytest.mark.slow
def test_a_damaged_capture_is_made_again(build, tmp_path_factory):
    cache, config = StageCache(tmp_path_factory.mktemp("stages"), 10**9), save_archive(build.folder)
    build(**config, cache=cache).passed()
    assert redone(build(**config, cache=cache)) == set()
    (weights,) = cache.folder.glob("*/files/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    both = build(**config | {"targets": ["coreml", "executorch"]}, cache=cache)
    assert redone(both) == {"capture", "executorch convert", "executorch verify"}
    for package in both.manifest.packages:
        assert hash_path(both.path(package.target)) == package.sha256


def test_scopes_share_no_entry(tmp_path):
    first, second = (StageCache(tmp_path, 10**6, scope=name) for name in ("one", "two"))
    first.store("same", 1)
    assert first.restore("same") and not second.restore("same")
