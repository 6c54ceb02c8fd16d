"""Decides whether a measured package may ship."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from packhouse_shared.config.gates import (
    DEFAULT_MIN_INTEGER_AGREEMENT,
    DEFAULT_MIN_PSNR_DB,
    DEFAULT_MIN_TOP1_AGREEMENT,
    DEFAULT_TOP_K,
    Gates,
    OutputGates,
)
from packhouse_shared.documents import suggestion
from packhouse_shared.figures import FIGURES, TASK_GATES
from packhouse_shared.interface import Method
from packhouse_shared.manifest import (
    RUNS_GATE,
    Contents,
    GateResult,
    OutputComparison,
    TaskVerification,
    Verification,
)

SIZE_GATE = "max_size"
# How far above its gate an fp16 package should be, as other samples than these will be worse.
FP16_MARGIN_DB = 6
PSNR_GATE = "min_psnr_db"


class Measured(BaseModel):
    """What the verifying child hands back. `verification.passed` is decided by the gates."""

    verification: Verification
    methods: list[Method] = []
    contents: Contents | None = None
    warnings: list[str] = []
    # Device rules whose faults a package could have avoided.
    broken_rules: list[str] = []
    # Why the package could not be run, if it couldn't.
    error: str | None = None


@dataclass(frozen=True)
class _Gate:
    name: str
    # Takes an output and `top_k`.
    read: Callable[[OutputComparison, int], float | None]
    finding: str
    needs: str
    default: float | None = None

    def badness(self, value: float) -> float:
        return value if self.name.startswith("max") else -value

    def judge(self, outputs: list[OutputComparison], limit: float, k: int, output: str | None) -> GateResult:
        """By the worst of the outputs that have the figure."""
        values = [(value, each.name) for each in outputs if (value := self.read(each, k)) is not None]
        if not values:
            subject = f"{self.name} of {output!r}" if output else self.name
            return _unmeasured(self.name, limit, f"{subject} was not measured: it needs {self.needs}", output)
        value, name = max(values, key=lambda pair: self.badness(pair[0]))
        return GateResult(
            name=self.name,
            output=output,
            limit=limit,
            value=value,
            passed=self.badness(value) <= self.badness(limit),
            message=f"the output {name!r} " + self.finding.format(value=value, limit=limit, k=k),
        )


def _unmeasured(name: str, limit: float | None, message: str, output: str | None = None) -> GateResult:
    return GateResult(name=name, output=output, limit=limit, value=None, passed=False, message=message)


def _accuracy_drop(output: OutputComparison, _: int) -> float | None:
    if output.accuracy is None or output.source_accuracy is None:
        return None
    return round(output.source_accuracy - output.accuracy, 12)


_FLOATS, _SCORES = "an output of floats", "an output with a score for each class"
_LABELS = "labelled samples, and an output that picks a class"
_SHARE = "in {value:.1%} of places, and {limit:.1%} is needed"
# These hold for every output that has the figure.
_VALUE_GATES = (
    _Gate(PSNR_GATE, lambda output, _: output.psnr_db,
          "has a PSNR of {value:.2f} dB, and {limit:g} dB is needed", _FLOATS, DEFAULT_MIN_PSNR_DB),
    _Gate("min_cosine", lambda output, _: output.cosine,
          "has a cosine similarity of {value:.6f}, and {limit:g} is needed", _FLOATS),
    _Gate("max_error", lambda output, _: output.max_error,
          "is off by up to {value:.4g}, and {limit:g} is allowed", _FLOATS),
    _Gate("min_integer_agreement", lambda output, _: output.agreement,
          f"agrees with the model's {_SHARE}", "an output of integers", DEFAULT_MIN_INTEGER_AGREEMENT),
)  # fmt: skip
# These hold for the first output, unless they are given for another.
_CLASS_GATES = (
    _Gate("min_top1_agreement", lambda output, _: output.top_agreement(1),
          f"has the model's top class {_SHARE}", _SCORES),
    _Gate("min_topk_agreement", OutputComparison.top_agreement,
          f"has the model's top class among its top {{k}} {_SHARE}", _SCORES),
    _Gate("min_accuracy", lambda output, _: output.accuracy, f"matches the labels {_SHARE}", _LABELS),
    _Gate("max_accuracy_drop", _accuracy_drop,
          "loses {value:.1%} of accuracy on the labels, and {limit:.1%} is allowed", _LABELS),
)  # fmt: skip


def _spellings(output: OutputComparison) -> tuple[str, str]:
    return f"{output.method}.{output.name}", output.name


def _own_key(output: OutputComparison, gates: Gates, gate_name: str) -> str | None:
    """The entry of `gates.outputs` that sets this gate for the output."""
    keys = (key for key in _spellings(output) if key in gates.outputs)
    return next((key for key in keys if getattr(gates.outputs[key], gate_name) is not None), None)


def psnr_limit(output: OutputComparison, gates: Gates) -> float:
    key = _own_key(output, gates, PSNR_GATE)
    limits: OutputGates = gates.outputs[key] if key else gates
    return DEFAULT_MIN_PSNR_DB if limits.min_psnr_db is None else limits.min_psnr_db


def _results(
    gate: _Gate,
    outputs: list[OutputComparison],
    covered: list[OutputComparison],
    gates: Gates,
    default: float | None,
) -> Iterator[GateResult]:
    """One for the outputs that the general limit covers, then one for each limit on a named output."""
    k, limit = gates.top_k or DEFAULT_TOP_K, getattr(gates, gate.name)
    rest = [each for each in covered if not _own_key(each, gates, gate.name)]
    if any(gate.read(each, k) is not None for each in rest):
        limit = default if limit is None else limit
    elif len(rest) < len(covered):
        limit = None
    if limit is not None:
        yield gate.judge(rest, limit, k, None)
    for key, own in gates.outputs.items():
        if named := [each for each in outputs if _own_key(each, gates, gate.name) == key]:
            yield gate.judge(named, getattr(own, gate.name), own.top_k or k, key)


def accuracy_gates(
    outputs: list[OutputComparison], gates: Gates, by_default: bool = True
) -> list[GateResult]:
    """The gates on the outputs' values. A general limit on a kind of output that the model lacks is idle."""
    if broken := [output for output in outputs if output.problem]:
        message = "; ".join(f"the output {output.name!r} {output.problem}" for output in broken)
        return [_unmeasured(PSNR_GATE, psnr_limit(broken[0], gates), message)]
    results = (
        each
        for gate in _VALUE_GATES
        for each in _results(gate, outputs, outputs, gates, gate.default if by_default else None)
    )
    return [each for each in results if each.output or each.value is not None]


def class_gates(outputs: list[OutputComparison], gates: Gates, expects_top1: bool) -> list[GateResult]:
    first = [each for each in outputs if _spellings(each) == _spellings(outputs[0])]
    defaults = {"min_top1_agreement": DEFAULT_MIN_TOP1_AGREEMENT} if expects_top1 else {}
    return [
        each
        for gate in _CLASS_GATES
        for each in _results(gate, outputs, first, gates, defaults.get(gate.name))
    ]


def task_gates(task: TaskVerification, gates: Gates) -> list[GateResult]:
    results = []
    for name, value in task.figures.items():
        figure = FIGURES[name]
        limit = figure.limit(gates)
        if figure.gate is None or limit is None:
            continue
        if value is None:
            message = f"{figure.title} was not measured, as nothing was found in the samples; give `samples`"
            results.append(_unmeasured(figure.gate, limit, message))
            continue
        passed = figure.badness(value) <= figure.badness(limit)
        message = (
            f"{figure.text(value)} against {task.reference}, "
            f"and {limit:{figure.form}} is {'allowed' if figure.is_error else 'needed'}"
        )
        results.append(GateResult(name=figure.gate, limit=limit, value=value, passed=passed, message=message))
    return results


def value_gates(found: Verification, gates: Gates, has_labels: bool) -> list[GateResult]:
    """A task's own come first, and take the place of the tensors' defaults."""
    results = task_gates(found.task, gates) if found.task else []
    others = gates.model_copy(update={each.name: None for each in results})
    results += accuracy_gates(found.outputs, others, by_default=not found.task)
    results += class_gates(found.outputs, others, has_labels and found.inputs == "real" and not found.task)
    judged = {each.name for each in results}
    for name in sorted(TASK_GATES - judged - set(OutputGates.model_fields)):
        if (limit := getattr(gates, name)) is not None:
            results.append(
                _unmeasured(name, limit, f"{name} was not measured: it needs a `task` that has it")
            )
    return results


def apply_gates(measured: Measured, size_bytes: int, gates: Gates, has_labels: bool) -> list[GateResult]:
    outputs = measured.verification.outputs
    if measured.error or not (outputs or measured.verification.task):
        results = [_unmeasured(RUNS_GATE, None, f"not verified: {measured.error or 'no sample was run'}")]
    else:
        results = value_gates(measured.verification, gates, has_labels)
        for key in gates.outputs:
            if not any(key in _spellings(output) for output in outputs):
                hint = suggestion(key, dict.fromkeys(output.name for output in outputs))
                results.append(
                    _unmeasured("outputs", None, f"gates.outputs: there is no {key!r}; {hint}", key)
                )
    if measured.broken_rules:
        message, count = "; ".join(measured.broken_rules), len(measured.broken_rules)
        results.append(GateResult(name="device_rules", limit=0, value=count, passed=False, message=message))
    if gates.max_size is not None:
        message = f"the package has {size_bytes:,} bytes, and {gates.max_size:,} are allowed"
        passed = size_bytes <= gates.max_size
        results.append(
            GateResult(name=SIZE_GATE, limit=gates.max_size, value=size_bytes, passed=passed, message=message)
        )
    return results
