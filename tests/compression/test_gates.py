"""Each figure against a value worked out by hand, and each gate on both sides of its limit."""

import math

import pytest
import torch

from packhouse_shared.config import Gates
from packhouse_shared.manifest import Verification
from packhouse_workers.verify.classes import Classes
from packhouse_workers.verify.compare import Comparison
from packhouse_workers.verify.gates import Measured, apply_gates


def compared(name, reference, actual, labels=()):
    comparison, classes = Comparison("forward", name), Classes()
    reference, actual = torch.tensor(reference), torch.tensor(actual)
    comparison.add(reference, actual)
    classes.add(reference, actual, True, labels)
    result = comparison.result()
    classes.fill(result)
    return result


# The model picks 0, 0, 0, 2. The package ranks those first, second, third and first.
SCORES = compared(
    "scores",
    [[100.0, 99, 98], [100, 99, 98], [100, 99, 98], [98, 99, 100]],
    [[100.0, 99, 98], [99, 100, 98], [98, 99, 100], [98, 99, 100]],
    labels=[0, 0, -1, 1],
)
VECTOR = compared("vector", [3.0, 4], [4.0, 3])
INDEX = compared("index", [1, 2, 3, 4], [1, 2, 3, 0], labels=[1, 2, 0, 0])


def missed(outputs, /, is_classifier=False, inputs="real", **gates):
    found = Verification(passed=False, psnr_db=None, level="host", inputs=inputs, samples=1, outputs=outputs)
    results = apply_gates(Measured(verification=found), 100, Gates.model_validate(gates), is_classifier)
    return [(gate.name, gate.output) if gate.output else gate.name for gate in results if not gate.passed]


def test_figures():
    assert SCORES.topk_agreement[:4] == [0.5, 0.75, 1, 1]
    assert (SCORES.labelled, SCORES.accuracy, SCORES.source_accuracy) == (3, 1 / 3, 2 / 3)
    assert (VECTOR.cosine, VECTOR.max_error) == (pytest.approx(24 / 25), 1)
    assert VECTOR.psnr_db == pytest.approx(20 * math.log10(4), abs=0.01)
    assert (INDEX.agreement, INDEX.accuracy, INDEX.source_accuracy) == (0.75, 0.75, 0.5)


@pytest.mark.parametrize("actual", [[1.0, 1.0], [math.nan, 0.0], [0.0, math.nan]])
def test_a_tie_or_nan_is_no_agreement(actual):
    assert compared("scores", [0.0, 1.0], actual).top_agreement(1) == 0


@pytest.mark.parametrize(
    ("gate", "met", "beyond"),
    [
        ("min_psnr_db", 40, 41), ("min_cosine", 0.9999, 0.99999), ("max_error", 2, 1.9),
        ("min_top1_agreement", "50%", 0.51), ("min_topk_agreement", 0.75, 0.76), ("min_accuracy", 0.33, 0.34),
        ("max_accuracy_drop", 0.34, 0.33), ("max_size", 100, 99),
    ],
)  # fmt: skip
def test_each_gate_has_two_sides(gate, met, beyond):
    assert missed([SCORES], top_k=2, **{gate: met}) == []
    assert missed([SCORES], top_k=2, **{gate: beyond}) == [gate]


def test_an_outputs_own_limit_replaces_the_general_one_for_it_alone():
    assert missed([SCORES, VECTOR]) == ["min_psnr_db"]
    assert missed([SCORES, VECTOR], outputs={"vector": {"min_psnr_db": 12}}) == []
    assert missed([SCORES, VECTOR], outputs={"scores": {"min_psnr_db": 12}}) == ["min_psnr_db"]
    own = {"forward.vector": {"min_psnr_db": 0, "min_top1_agreement": 1}}
    assert missed([SCORES, VECTOR], outputs=own) == [("min_top1_agreement", "forward.vector")]


def test_defaults():
    assert missed([INDEX]) == ["min_integer_agreement"]
    assert missed([SCORES], is_classifier=True) == ["min_top1_agreement"]
    assert missed([SCORES], is_classifier=True, inputs="generated") == []


def test_what_was_not_measured_fails():
    assert missed([VECTOR], min_psnr_db=0, min_accuracy=0) == ["min_accuracy"]
    assert missed([SCORES], outputs={"score": {"max_error": 9}}) == [("outputs", "score")]
    own = {"index": {"min_cosine": 0, "min_integer_agreement": 0}}
    assert missed([INDEX], outputs=own) == [("min_cosine", "index")]


def test_a_targets_gates_are_laid_over_the_configs():
    general = Gates.model_validate({"max_error": 1, "outputs": {"a": {"min_cosine": 0.9, "max_error": 2}}})
    merged = Gates.model_validate({"outputs": {"a": {"max_error": 3}}}).over(general)
    assert (merged.max_error, merged.outputs["a"].min_cosine, merged.outputs["a"].max_error) == (1, 0.9, 3)
