"""`runner selftest --full`, against a Core ML that is wrong on purpose."""

import json
import sys
from pathlib import Path

import pytest

from packhouse.cli import main
from packhouse_shared.readers.mil import read_model, rules
from packhouse_workers.bench import conformance, selftest
from tests.support.cli import packhouse, python_path

pytestmark = pytest.mark.slow


@pytest.fixture
def full(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", python_path(Path(__file__).parent / "stand_ins"))
    monkeypatch.setattr(conformance, "_CHILD", "wrong_core_ml")
    monkeypatch.setattr(selftest, "available_runtimes", lambda: ["coreml"])
    monkeypatch.chdir(tmp_path)

    def run(*names):
        only = [word for name in names for word in ("--only", name)]
        monkeypatch.setattr(sys, "argv", ["packhouse", "runner", "selftest", "--full", *only])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


def test_the_report_has_every_difference_and_no_other(full, capfd):
    assert full("ties", "padded_average", "softplus-overflow") == 3
    trials = json.loads(Path("selftest.json").read_text())["trials"]
    found = {
        (each["name"], each["precision"], each["compute_units"]): each["error"] or list(each["differences"])
        for each in trials
        if each["error"] or each["differences"]
    }
    assert found.pop(("softplus-overflow", "fp16", "cpu_and_ne")) == ["y"]
    for precision in ("fp32", "fp16"):
        assert found.pop(("device", precision, "all")) == ["ties_0"]
        # The crash is narrowed down to its case.
        for name in ("device", "device.padded_average"):
            assert "SIGABRT" in found.pop((name, precision, "cpu_and_gpu"))
    assert (found, len(trials)) == ({}, 2 * (4 + 2) + 4)
    assert "holds    rule softplus-overflow, fp16, cpu_and_ne: y is off by" in capfd.readouterr().out


def test_a_file_that_is_not_a_report_is_kept(full):
    Path("selftest.json").write_text("{}")
    assert (full("ties"), Path("selftest.json").read_text()) == (2, "{}")


@pytest.mark.skipif(sys.platform == "darwin", reason="Core ML runs here")
def test_it_needs_a_mac(tmp_path):
    assert "needs a Mac" in packhouse("runner", "selftest", "--full", cwd=tmp_path, expect=3).stderr


@pytest.mark.parametrize("rule", [rule.name for rule in rules.RULES])
def test_each_rule_has_a_case_that_breaks_it_alone_and_that_the_emulator_runs(tmp_path, rule):
    from packhouse_workers.bench.case_packages import write_rule
    from packhouse_workers.ir.tensors import read_arrays
    from packhouse_workers.mil import Executor

    write_rule(rule, str(tmp_path))
    model = read_model(next(tmp_path.glob("*.mlpackage")))
    assert [each.rule for each in rules.check(model)] == [rule]
    assert Executor(model).run(read_arrays(tmp_path / "0.npz"))["y"].isfinite().all()
