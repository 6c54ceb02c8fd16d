"""Every config in examples/ passes, with its real model."""

import pytest

import packhouse
from packhouse_shared.config import load_config
from packhouse_workers import pipeline
from tests.manual.reading import ROOT

pytestmark = pytest.mark.slow

CONFIGS = {path.name: path for path in sorted(ROOT.glob("examples/**/*.yaml"))}
# What an example is there to show.
REPAIRS = {"vocoder.yaml": {"real-fourier"}}


@pytest.mark.parametrize("name", CONFIGS)
def test_an_example_passes(name, warm_children, tmp_path):
    loaded = load_config(CONFIGS[name])
    manifest = packhouse.build(loaded, tmp_path, pipeline.Context(warm_children))
    assert manifest.passed, manifest.failures
    for package in manifest.packages:
        assert REPAIRS.get(name, set()) <= {repair.name for repair in package.repairs}
