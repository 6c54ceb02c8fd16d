"""The JSON Schemas, judged by another library: they take what packhouse takes, and catch what it refuses."""

import itertools
import json

import pytest
import yaml
from jsonschema import Draft7Validator

from packhouse.release.file import ReleaseFile
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.schema import validate
from packhouse_shared.documents import parse_document
from packhouse_shared.errors import InputError
from tests.manual.reading import PAGES, ROOT, blocks
from tests.support.cli import packhouse

MODELS = {"config": BuildConfig, "release": ReleaseFile}
SMALLEST = {
    "config": {"name": "m", "source": "{huggingface: org/model}", "targets": "coreml"},
    "release": {"app": "notes", "models": "model.yaml"},
}
COPIES = {kind: (ROOT / f"docs/schemas/{kind}.json").read_text() for kind in MODELS}
VALIDATORS = {kind: Draft7Validator(json.loads(text)) for kind, text in COPIES.items()}


def verdicts(kind, text):
    """Whether the schema and packhouse take this text, once it has the required keys."""
    given = yaml.safe_load(text)
    text += "".join(f"\n{key}: {value}" for key, value in SMALLEST[kind].items() if key not in given)
    # Editors read YAML 1.2, which has no dates and in which `on` is a word.
    data = json.loads(json.dumps(yaml.safe_load(text.replace(" on: ", ' "on": ')), default=str))
    try:
        loads = bool(validate(parse_document(text, "typed"), MODELS[kind]))
    except InputError:
        loads = False
    return VALIDATORS[kind].is_valid(data), loads


@pytest.mark.parametrize("kind", MODELS)
def test_the_copy_in_docs_is_current(kind):
    assert packhouse("schema", kind).stdout == COPIES[kind], "run `make schemas`"
    Draft7Validator.check_schema(json.loads(COPIES[kind]))


def test_every_config_in_the_examples_and_the_manual_is_valid():
    texts = [path.read_text() for path in ROOT.glob("examples/**/*.yaml")]
    texts += [block for page in PAGES for block in blocks(page, "yaml")]
    # Lists of libraries are the only other YAML there.
    texts = [text for text in texts if isinstance(yaml.safe_load(text), dict)]
    assert len(texts) > 10
    for text in texts:
        kind = "release" if {"app", "shipped"} & set(yaml.safe_load(text)) else "config"
        assert verdicts(kind, text) == (True, True), text


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("config", "version: 3", "versoin: 3"),
        ("config", "version: 1.10", "version: [1]"),
        ("config", "name: café 2", "name: ../up"),
        ("config", "$schema: ./packhouse.schema.json", "schema: ./packhouse.schema.json"),
        ("config", "gates:", "gates: 35"),
        ("config", "gates: {max_size: 70 MB}", "gates: {max_size: 70 megs}"),
        ("config", "gates: {max_size: 1.5GiB}", "gates: {max_size: '1,5 GB'}"),
        ("config", "gates: {max_size: 500000}", "gates: {max_size: 0}"),
        ("config", "gates: {min_psnr_db: 35 dB}", "gates: {min_psnr: 35}"),
        ("config", "gates: {min_top1_agreement: 98%}", "gates: {min_top1_agreement: 98}"),
        ("config", "gates: {outputs: {y: {max_error: 1e-3}}}", "gates: {outputs: {y: {max_size: 1 MB}}}"),
        ("config", "inputs: {x: {shape: [1, 1..512]}}", "inputs: {x: {shape: [1, 1-512]}}"),
        ("config", "inputs: {x: {shape: ['1', [64, 128]]}}", "inputs: {x: {shape: [-1, 128]}}"),
        ("config", "inputs: {x: {dtype: torch.long}}", "inputs: {x: {dtype: int63}}"),
        ("config", "inputs: {x: {range: [-1, 1]}}", "inputs: {x: {range: [0, high]}}"),
        ("config", "inputs: {x: {image: {scale: 0.5, color: BGR}}}", "inputs: {x: {image: {scale: []}}}"),
        ("config", "methods: [encoder]", "methods: [[encoder]]"),
        ("config", "methods: {a: , b: {outputs: y}}", "methods: {a: {output: y}}"),
        ("config", "labels: [0, 1]", "labels: {0: cat}"),
        ("config", "seed: '7'", "seed: 1.5"),
        ("config", "source: {python: 'a.py:build', files: w.pt}", "source: {python: a.py}"),
        ("config", "source: {file: a.pt2, python: }", "source: {file: a.pt2, huggingface: a/b}"),
        ("config", "source: {huggingface: a/b, kv_cache: 64}", "source: {}"),
        ("config", "targets: [Core ML, lite]", "targets: [caffe]"),
        ("config", "targets: {format: ExecuTorch}", "targets: []"),
        ("config", "targets: [{format: coreml, min_os: iOS 17}]", "targets: [{min_os: ios17}]"),
        ("config", "targets: [{format: coreml, min_os: 17}]", "targets: [{format: coreml, min_os: ios14}]"),
        (
            "config",
            "targets: [{format: executorch, backend: portable}]",
            "targets: [{format: coreml, backend: portable}]",
        ),
        (
            "config",
            "targets: [{format: lite, bytecode_version: 7}]",
            "targets: [{format: lite, bytecode_version: 3}]",
        ),
        (
            "config",
            "targets: [{format: coreml, compression: auto}]",
            "targets: [{format: coreml, overrides: {a: auto}}]",
        ),
        (
            "config",
            "targets: [{format: coreml, skip_repairs: keep_fp32}]",
            "targets: [{format: coreml, skip_repairs: keep}]",
        ),
        (
            "config",
            "benchmarks: [packages, {of: ops, budget: 1h30m, dtype: half}]",
            "benchmarks: [{of: ops, budget: soon}]",
        ),
        ("release", "models: [a.yaml, {name: ocr, version: 3}]", "models: []"),
        ("release", "platforms: ios, android", "platforms: windows"),
        ("release", "platforms: [iOS, {android: {min_os: 26}}]", "platforms: {ios: {minimum: 17}}"),
        ("release", "shipped: {build: 4.2, format: lite, runtime_version: 1.13}", "shipped: {build: 4.2}"),
        ("release", "checks: {min_top1_agreement: 98%}", "checks: {min_top1_agreement: 98}"),
        ("release", "checks: {max_growth: 5 MB}", "checks: {max_growth: 10}"),
        (
            "release",
            "checks: {runners: {name: a, max_latency: 20ms}}",
            "checks: {runners: {name: a, max_latency: 20}}",
        ),
        (
            "release",
            "waivers: {check: size, reason: new, expires: 2030-01-31}",
            "waivers: {check: size, reason: new, expires: 01/02/2030}",
        ),
    ],
)
def test_the_schema_agrees_with_packhouse(kind, good, bad):
    assert verdicts(kind, good) == (True, True)
    assert verdicts(kind, bad) == (False, False)


def test_the_schema_takes_exactly_the_schemes_that_exist():
    pruning = ("", "prune50", "prune0", "prune100")
    storage = ("", "none", "fp16", "int8", "INT4", "int2", "palette4", "palette5")
    options = ("", "channel", "block64", "static", "dynamic", "group16", "scaled", "group16-scaled")
    taken = 0
    for parts in list(itertools.product(pruning, storage, options))[1:]:
        target = "targets: [{{format: {}, compression: " + "-".join(filter(None, parts)) + "}}]"
        (valid, for_core_ml), (_, for_executorch) = (
            verdicts("config", target.format(name)) for name in ("coreml", "executorch")
        )
        assert valid == (for_core_ml or for_executorch), parts
        taken += valid
    assert taken > 20
