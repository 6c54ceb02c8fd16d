"""An operator list is enough for a runtime that holds nothing else, and each of its entries is needed."""

import csv
import json
import os
import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import pytest
import yaml

from packhouse_shared.operators.names import is_always_there
from tests.support.samples import SAMPLES, needs_samples

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it uses LD_PRELOAD")]

HERE = Path(__file__).parent
# ExecuTorch's Error::OperatorMissing.
MISSING = re.compile(r"0x:?14\b")


def run_with_only(pairs, folder):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "only.so", HERE / "only_listed.c"], check=True)
    library = next(each for each in files("executorch") if re.match(r"_portable_lib\..*so$", each.name))
    done = subprocess.run(
        [sys.executable, HERE / "selective_runtime.py"],
        input=json.dumps([(str(path), operators) for path, operators in pairs]),
        env=os.environ | {"LD_PRELOAD": str(folder / "only.so"), "RUNTIME_LIBRARY": str(library.locate())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


def prove(builds, folder):
    """Gives how many lists lost an entry, which a program that is delegated whole doesn't have."""
    cases = []
    for number, built in enumerate(builds):
        package = built.package("executorch")
        listed = sorted(yaml.safe_load((built.out / package.operator_list).read_text())["operators"])
        kernels = [each for each in listed if not is_always_there(each, "executorch")]
        lost = kernels[number % len(kernels)] if kernels else None
        cases.append(
            (built.path("executorch"), [None, listed, [each for each in listed if each != lost]], lost)
        )
    results = iter(run_with_only([(path, each) for path, lists, _ in cases for each in lists], folder))
    for path, _, lost in cases:
        whole, selective, lacking = next(results), next(results), next(results)
        assert re.fullmatch("[0-9a-f]{64}", whole), (path, whole)
        assert selective == whole, path
        assert not lost or MISSING.search(lacking), (path, lost, lacking)
    return sum(lost is not None for *_, lost in cases)


@needs_samples
def test_each_hard_model(build, tmp_path):
    rows = csv.DictReader((SAMPLES / "models/stock.tsv").read_text().splitlines(), delimiter="\t")
    scripts = [SAMPLES / f"models/{row['case']}.py" for row in rows if row["expect"] == "package"]
    builds = [build(source={"python": f"{each}:build"}, targets=["executorch"]).passed() for each in scripts]
    assert prove(builds, tmp_path) > len(builds) / 2
