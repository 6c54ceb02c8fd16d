"""Decides whether a measured package may ship."""

from pydantic import BaseModel

from packhouse_shared.config import Gates
from packhouse_shared.config.targets import (
    DEFAULT_MIN_INTEGER_AGREEMENT,
    DEFAULT_MIN_PSNR_DB,
    DEFAULT_MIN_TOP1_AGREEMENT,
)
from packhouse_shared.interface import Method
from packhouse_shared.manifest import GateResult, OutputComparison, Verification

SIZE_GATE = "max_size"


class Measured(BaseModel):
    """What the verifying child hands back. `verification.passed` is decided by the gates."""

    verification: Verification
    methods: list[Method] = []
    warnings: list[str] = []
    # Why the package could not be run, if it couldn't.
    error: str | None = None


def _or_default(limit: float | None, default: float) -> float:
    return default if limit is None else limit


def accuracy_gates(outputs: list[OutputComparison], gates: Gates) -> list[GateResult]:
    problems = [f"the output {output.name!r} {output.problem}" for output in outputs if output.problem]
    limit = _or_default(gates.min_psnr_db, DEFAULT_MIN_PSNR_DB)
    results = []
    floats = [(output.psnr_db, output.name) for output in outputs if output.psnr_db is not None]
    if problems:
        results.append(
            GateResult(name="min_psnr_db", limit=limit, value=None, passed=False, message="; ".join(problems))
        )
    elif floats:
        value, name = min(floats)
        message = f"the output {name!r} has a PSNR of {value:.2f} dB, and {limit:g} dB is needed"
        results.append(
            GateResult(name="min_psnr_db", limit=limit, value=value, passed=value >= limit, message=message)
        )
    integers = [(output.agreement, output.name) for output in outputs if output.agreement is not None]
    if integers:
        value, name = min(integers)
        limit = _or_default(gates.min_integer_agreement, DEFAULT_MIN_INTEGER_AGREEMENT)
        results.append(_agreement("min_integer_agreement", f"the output {name!r}", value, limit))
    return results


def _agreement(gate: str, subject: str, value: float, limit: float) -> GateResult:
    message = f"{subject} agrees with the model's in {value:.1%} of places, and {limit:.1%} is needed"
    return GateResult(name=gate, limit=limit, value=value, passed=value >= limit, message=message)


def apply_gates(measured: Measured, size_bytes: int, gates: Gates, is_classifier: bool) -> list[GateResult]:
    verification = measured.verification
    if measured.error or not verification.outputs:
        message = f"not verified: {measured.error or 'no sample was run'}"
        limit = _or_default(gates.min_psnr_db, DEFAULT_MIN_PSNR_DB)
        results = [GateResult(name="min_psnr_db", limit=limit, value=None, passed=False, message=message)]
    else:
        results = accuracy_gates(verification.outputs, gates)
    if gates.min_top1_agreement is not None or (is_classifier and verification.inputs == "real"):
        name, limit = "min_top1_agreement", _or_default(gates.min_top1_agreement, DEFAULT_MIN_TOP1_AGREEMENT)
        if verification.top1_agreement is not None:
            results.append(_agreement(name, "the top class", verification.top1_agreement, limit))
        elif gates.min_top1_agreement is not None:
            message = "top-1 agreement was not measured: it needs a first output with a score for each class"
            results.append(GateResult(name=name, limit=limit, value=None, passed=False, message=message))
    if gates.max_size is not None:
        message = f"the package has {size_bytes:,} bytes, and {gates.max_size:,} are allowed"
        passed = size_bytes <= gates.max_size
        results.append(
            GateResult(name=SIZE_GATE, limit=gates.max_size, value=size_bytes, passed=passed, message=message)
        )
    return results
