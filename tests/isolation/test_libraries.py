"""The real libraries work in a confined child, forked from a parent that has already used threads."""

import pytest

pytestmark = pytest.mark.slow


def test_torch_computes_on_several_threads(sandboxed):
    assert sandboxed("multiply", module="converting") == {"corner": 1001, "threads": 2}


def test_coremltools_saves_a_readable_package(sandboxed):
    sandboxed("to_coreml", module="converting")
    files = [path for path in (sandboxed.folder / "model.mlpackage").rglob("*") if path.is_file()]
    assert {path.name for path in files} >= {"Manifest.json", "model.mlmodel", "weight.bin"}
    assert all(path.stat().st_mode & 0o400 for path in files)


def test_executorch_lowers_and_runs(sandboxed):
    assert sandboxed("to_executorch", module="converting") < 1e-5


def test_saved_programs_load(sandboxed):
    assert sandboxed("through_saved_files", module="converting") == [True, True]


def test_transformers_saves_and_loads(sandboxed):
    assert sandboxed("through_transformers", module="converting")
