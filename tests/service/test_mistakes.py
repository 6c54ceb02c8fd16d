"""Mistakes in a typed config, as the form and the commands both report them."""

import pytest

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.schema import validate
from packhouse_shared.documents import parse_document
from packhouse_shared.errors import InputError
from tests.support.cli import packhouse

GOOD = """\
name: m
version: 1
source:
  huggingface: org/model  # on the hub

  revision: main
targets:
  - {format: coreml, compression: int8}
  - format: executorch
    backend: xnnpack
gates: {min_psnr_db: 30}
labels: [a, b]
seed: 1
"""
JSON = '{\n "name": "m",\n "source": {\n  "huggingface": "a/b"\n },\n "targets": ["lite"]\n}\n'


def read(text):
    return validate(parse_document(text, "c"), BuildConfig)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (GOOD.replace("int8}", "int8"), 8, "has no '}'"),
        (GOOD.replace("30}", "30"), 11, "has no '}'"),
        (GOOD.replace("b]", "b"), 12, "has no ']'"),
        (GOOD.replace("name:", "name"), 1, "lacks the colon"),
        (GOOD.replace("version:", "version"), 2, "lacks the colon"),
        (GOOD.replace("version: ", "version:"), 2, "lacks the colon"),
        (GOOD.replace("source:", "source"), 3, "lacks the colon"),
        (GOOD.replace("huggingface:", "huggingface").replace("  # on the hub", ""), 4, "lacks the colon"),
        (GOOD.replace("huggingface:", "huggingface"), 4, "lacks the colon"),
        (GOOD.replace("- format:", "- format"), 9, "lacks the colon"),
        (GOOD.replace("seed:", "seed"), 13, "lacks the colon"),
        (GOOD.replace("name: m", 'name: "m'), 1, "never closes"),
        (GOOD.replace("  revision", "\trevision"), 6, "not tabs"),
        (JSON.replace('"m",', '"m"'), 2, "expected ','"),
        (JSON.replace(" },", " }"), 5, "expected ','"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_broken_syntax_is_blamed_on_its_own_line(text, line, words):
    with pytest.raises(InputError, match=f"^c:{line}: .*{words}"):
        read(text)


def test_every_mistake_is_reported_once_and_in_order():
    typos = {
        "version": "verison",
        "huggingface": "hugginface",
        "int8": "int9",
        "backend": "bakend",
        "30": "x",
    }
    text = GOOD
    for right, wrong in typos.items():
        text = text.replace(right, wrong)
    with pytest.raises(InputError) as caught:
        read(text.replace("name:", "nmae:"))
    assert [int(line.split(":")[1]) for line in str(caught.value).splitlines()] == [1, 2, 4, 8, 10, 11]


@pytest.mark.parametrize(
    ("address", "model", "revision"),
    [
        ("https://huggingface.co/org/model", "org/model", None),
        ("hf.co/org/model/?library=transformers#usage", "org/model", None),
        ("https://www.huggingface.co/gpt2/tree/main", "gpt2", None),
        ("https://huggingface.co/org/model/blob/v1.0/config.json", "org/model", "v1.0"),
        ("https://huggingface.co/org/model/tree/refs%2Fpr%2F3", "org/model", "refs/pr/3"),
    ],
)
def test_a_hub_address_reads_as_its_id(address, model, revision):
    source = read(f"{{name: m, targets: lite, source: {{huggingface: '{address}'}}}}").source
    assert (source.huggingface, source.revision) == (model, revision)


def test_help_gives_a_flag_no_type():
    shown = packhouse("release", "check", "--help").stdout
    assert "--publish" in shown and "bool" not in shown
