"""Runs a loaded package on samples, and measures it against their true outputs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.manifest import OutputComparison
from packhouse_workers.capture.saved import SavedSample
from packhouse_workers.formats.package import call
from packhouse_workers.formats.protocol import Runtime
from packhouse_workers.verify.compare import Comparison


@dataclass
class Measurement:
    outputs: list[OutputComparison] = field(default_factory=list)
    # For each row of the first output: whether its sample is real, and whether its top class is the model's.
    top_classes: list[tuple[bool, bool]] = field(default_factory=list)

    def top1_agreement(self) -> float | None:
        agreed = [same for real, same in self.top_classes if real] or [same for _, same in self.top_classes]
        return sum(agreed) / len(agreed) if agreed else None


def measure(runtime: Runtime, method: Method, samples: Iterable[SavedSample]) -> Measurement:
    """`method` is the package's own, with its features."""
    comparisons: dict[str, Comparison] = {}
    measurement = Measurement()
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
        reference, scores = next(iter(sample.outputs.values())), next(iter(actual.values()))
        if reference.is_floating_point() and reference.shape == scores.shape and reference.shape[-1:] > (1,):
            same = (reference.argmax(-1) == scores.argmax(-1)).flatten().tolist()
            measurement.top_classes += [(sample.info.real, each) for each in same]
    measurement.outputs = [comparison.result() for comparison in comparisons.values()]
    return measurement
