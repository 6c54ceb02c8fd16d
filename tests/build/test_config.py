"""Configs as people type and save them."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packhouse_shared.config import BuildConfig, load_config
from packhouse_shared.documents import parse_document
from packhouse_shared.errors import InputError
from tests.support.cli import packhouse

CONFIG = """\
name: sentiment
version: 1.10
source:
  python: model.py:build
inputs:
  ids: {shape: [1, "1..8"], dtype: int64}
targets:
  - {format: coreml, min_os: ios17, compression: int8}
  - {format: executorch}
gates:
  max_size: 70 MB
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.py").write_text("def build(): ...\n")
    (tmp_path / "model.yaml").write_text(CONFIG)
    return tmp_path / "model.yaml"


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.replace("coreml", "CoreML").replace("ios17", "iOS 17").replace("int8", "INT8").encode(),
        CONFIG.replace("max_size: 70 MB", "Max-Size: 70mb").replace("1.10", '"1.10"').encode(),
        f"```yaml\n{CONFIG}```\n".encode(),
        CONFIG.replace("name: ", "name:\xa0").replace("\n  ", "\n\xa0\xa0").encode(),
        f"# A title\n\n---\n{CONFIG}\n\n".encode(),
    ],
)
def test_other_ways_of_saving_mean_the_same(path, saved):
    clean = load_config(path).config
    path.write_bytes(saved)
    assert load_config(path).config == clean
    assert (clean.version, clean.gates.max_size) == ("1.10", 70_000_000)


def test_a_name_may_have_decomposed_accents(path):
    path.write_text(CONFIG.replace("sentiment", "cafe\u0301"), encoding="utf-8")
    assert load_config(path).config.name == "caf\u00e9"


def test_json_and_the_resolved_config_read_back(path):
    clean = load_config(path).config
    path.with_suffix(".json").write_text(json.dumps(clean.to_json(), indent="\t"))
    assert (
        load_config(path.with_suffix(".json")).config == clean == BuildConfig.model_validate(clean.to_json())
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("compression", "compresion", ["model.yaml:8: targets[0].compresion", "did you mean 'compression'"]),
        ("gates", "gatse", ["model.yaml:10: gatse", "did you mean 'gates'"]),
        ("executorch", "executorhc", ["model.yaml:9: targets[1].format", "did you mean 'executorch'"]),
        ("model.py", "absent.py", ["model.yaml:4: source.python", "no such file"]),
        (":build", ":biuld", ["model.yaml:4: source.python", "did you mean 'build'"]),
        ("1..8", "8..1", ["model.yaml:6: inputs.ids.shape[1]", "backwards"]),
        ("70 MB", "big", ["model.yaml:11: gates.max_size", "not a size"]),
        ("name: sentiment", "name: ../up", ["model.yaml:1: name", "can't name a file"]),
        ("version: 1.10", "name: again", ["model.yaml:2", "twice"]),
        ("  python:", "\tpython:", ["model.yaml:4", "tabs"]),
        ("gates:", "samples: samples.npz\ngates:", ["model.yaml:6: inputs.ids.shape", "[5, 9]"]),
        ("python: model.py:build", "file: cut.pt2", ["model.yaml:4: source.file", "cut.pt2 is truncated"]),
    ],
)
def test_a_mistake_exits_2_with_its_file_line_and_key(path, old, new, expected):
    np.savez(path.with_name("samples.npz"), ids=np.zeros((5, 9), dtype=np.int64))
    with zipfile.ZipFile(cut := path.with_name("cut.pt2"), "w") as archive:
        archive.writestr("model/archive_format", "pt2" * 100)
    cut.write_bytes(cut.read_bytes()[:200])
    path.write_text(CONFIG.replace(old, new))
    result = packhouse("build", path.name, "--out", "dist", cwd=path.parent, expect=2)
    assert all(part in result.stderr for part in expected), result.stderr
    assert not path.with_name("dist").exists()


@pytest.mark.parametrize(
    "text",
    [
        "[" * 5000,
        "a: &a [x, x]\n"
        + "".join(f"k{n}: &k{n} [{', '.join(['*a' if not n else f'*k{n - 1}'] * 9)}]\n" for n in range(12)),
        "#" * 2_000_000,
    ],
    ids=["nesting", "aliases", "size"],
)
def test_input_past_a_limit_is_refused(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match=r"limit|more than|deeper"):
        load_config(path)


documents = st.recursive(
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"])),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.from_regex(r"[a-z]{1,6}", fullmatch=True), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(documents)
def test_any_json_document_reads_as_itself(data):
    assert parse_document(json.dumps(data), "doc").data == data


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(0, len(CONFIG)), st.integers(0, 9), st.text("[]{}:,-&*!|>'\"#\n\t 0.a", max_size=4))
def test_a_damaged_config_loads_or_gets_a_message(tmp_path_factory, start, length, typed):
    folder = tmp_path_factory.getbasetemp()
    (folder / "model.py").write_text("def build(): ...\n")
    (folder / "damaged.yaml").write_text(CONFIG[:start] + typed + CONFIG[start + length :])
    try:
        assert load_config(folder / "damaged.yaml").config.targets
    except InputError as error:
        assert "damaged.yaml" in str(error)
