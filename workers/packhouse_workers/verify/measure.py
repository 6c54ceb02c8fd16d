"""Runs a loaded package on samples, and measures it against their true outputs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.manifest import OutputComparison, TaskVerification
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.verify.classes import Classes
from packhouse_workers.verify.compare import Comparison
from packhouse_workers.verify.runtime import Runtime, call


@dataclass
class Measurement:
    outputs: list[OutputComparison]
    # What each figure came from, in the same order.
    comparisons: list[Comparison]
    task: TaskVerification | None = None

    def top1_agreement(self) -> float | None:
        return self.outputs[0].top_agreement(1) if self.outputs else None


def measure(runtime: Runtime, method: Method, samples: Iterable[SavedSample]) -> Measurement:
    """`method` is the package's own, with its features."""
    comparisons: dict[str, Comparison] = {}
    classes: dict[str, Classes] = defaultdict(Classes)
    for sample in samples:
        if sample.info.fresh and method.state:
            runtime.reset()
        actual = call(runtime, method, sample.inputs)
        if list(actual) != list(sample.outputs):
            raise RefusedError(
                f"the package gives {list(actual)}, but the model gives {list(sample.outputs)}"
            )
        for name, reference in sample.outputs.items():
            comparisons.setdefault(name, Comparison(method.name, name)).add(reference, actual[name])
            classes[name].add(reference, actual[name], sample.info.real, sample.info.labels.get(name, ()))
    outputs = [comparison.result() for comparison in comparisons.values()]
    for output in outputs:
        classes[output.name].fill(output)
    return Measurement(outputs, list(comparisons.values()))
