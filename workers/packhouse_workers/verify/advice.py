"""Whether a package is worth a second attempt, and what to try when it has missed a gate."""

from collections.abc import Sequence

from packhouse_shared.config import Target
from packhouse_shared.config.gates import Gates
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.config.tasks import WRITING_TASKS
from packhouse_shared.errors import Cause
from packhouse_shared.manifest import GateResult, TaskVerification, Verification
from packhouse_workers.verify.gates import SIZE_GATE, task_gates

# Tensors this near the model's can't explain a miss of a task's default limits.
_FAITHFUL_COSINE = 0.9999


def differs_around_the_model(found: Verification) -> bool:
    """Then no conversion can mend it."""
    nearness = [output.agreement or output.cosine or 0 for output in found.outputs]
    if not found.task or min(nearness, default=0) < _FAITHFUL_COSINE:
        return False
    return any(gate.value is not None and not gate.passed for gate in task_gates(found.task, Gates()))


def uses_most_of_a_limit(task: TaskVerification, gates: Gates) -> bool:
    def loss(gate: GateResult, figure: float | None) -> float:
        return (figure or 0) if gate.name.startswith("max") else 1 - (figure or 0)

    # A writer's figures are means over many words, which other texts move little.
    if task.name in WRITING_TASKS:
        return False
    return any(loss(gate, gate.value) > loss(gate, gate.limit) / 2 for gate in task_gates(task, gates))


def likely_causes(found: Verification, gates: Sequence[GateResult], target: Target) -> list[Cause]:
    missed = {gate.name for gate in gates if not gate.passed and gate.value is not None}
    if found.task and differs_around_the_model(found):
        finding = (
            "the package computes what was captured, "
            f"so a step before or after the model differs from {found.task.reference}"
        )
        return [Cause(finding, hint="leave out the options of `task`, or make them the model's own")]
    if missed == {SIZE_GATE} and target.compression != AUTO and not target.objection(AUTO):
        return [Cause("it is accurate, but too large", hint="`compression: auto`, which aims at `max_size`")]
    if missed - {SIZE_GATE} and target.is_lossy and target.compression != AUTO:
        hint = "`compression: none`, to see" if target.objection(AUTO) else "`compression: auto`"
        return [Cause("compression is the likeliest cause", hint=hint)]
    return []
