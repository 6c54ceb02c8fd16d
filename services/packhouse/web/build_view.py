"""What the build page and the report show of a manifest, beyond its plain fields."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from packhouse.web import formatting
from packhouse.web.charts import Axis, Bar, Dot, Plot, Series, bars, plot
from packhouse.web.snippets import Snippet, snippets
from packhouse_shared.manifest import Failure, Manifest, Package

_Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class _Weight(BaseModel):
    name: str
    scheme: str
    size_bytes: _Bytes
    error: float | None


class _Candidate(BaseModel):
    size_bytes: _Bytes
    psnr_db: float | None
    accurate_enough: bool
    chosen: bool
    layers: dict[str, int]


class _Compression(BaseModel):
    """The keys of a package's `details` that say how its weights are stored, and what that costs."""

    layers: dict[str, int] = {}
    weights: list[_Weight] = []
    error_shares: dict[str, float | None] = {}
    fp16_errors: dict[str, float | None] = {}
    candidates: list[_Candidate] = []
    recipe: dict[str, Any] = {}


@dataclass
class Errors:
    by: str
    rows: list[Bar]
    note: str


def _error_at(psnr_db: float) -> float:
    return float(10 ** (-max(psnr_db, -200) / 20))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-6 else "< 0.0001%"


def as_yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)


@dataclass
class PackageView:
    package: Package
    config: dict[str, Any]

    @cached_property
    def compression(self) -> _Compression:
        try:
            return _Compression.model_validate(self.package.details)
        except ValidationError:
            # A model's own code can reach these keys, and must not be able to break the page.
            return _Compression()

    def bytes_by_kind(self) -> list[Bar]:
        contents, whole = self.package.contents, self.package.size_bytes
        if contents is None or not whole:
            return []
        kinds = {f"{name} weights": size for name, size in contents.weight_bytes_by_type.items()}
        kinds = kinds or {"weights": contents.weight_bytes}
        kinds["program and metadata"] = max(whole - contents.weight_bytes, 0)
        return bars(
            Bar(kind, size, formatting.size(size), formatting.share(size / whole))
            for kind, size in kinds.items()
        )

    def largest_layers(self) -> list[Bar]:
        weights = self.compression.weights
        return bars((Bar(w.name, w.size_bytes, formatting.size(w.size_bytes), w.scheme) for w in weights), 5)

    def errors(self) -> Errors:
        """By layer where the build measured that, and else by output."""
        shares = self.compression.error_shares.items()
        if rows := bars((Bar(name, share, formatting.share(share)) for name, share in shares if share), 9):
            return Errors("layer", rows, "Predicted share of the error that compression adds to the outputs.")
        weights = self.compression.weights
        if rows := bars((Bar(w.name, w.error, _percent(w.error), w.scheme) for w in weights if w.error), 9):
            note = "How far each stored weight is from the model's own, as relative RMS error."
            return Errors("layer", rows, note)
        halves = self.compression.fp16_errors.items()
        if rows := bars((Bar(name, error, _percent(error)) for name, error in halves if error), 9):
            note = "The relative RMS error that fp16 adds in each layer, given exact inputs, on one sample."
            return Errors("layer", rows, note)
        is_exact = self.package.compression == "none" and self.package.details.get("precision") != "fp16"
        if is_exact and not self.compression.layers:
            reason = "Nothing is compressed or rounded, so there is no error by layer."
        else:
            reason = "The build recorded no error for this package's layers."
        limits = [gate.limit for gate in self.package.gates if gate.name == "min_psnr_db" and not gate.output]
        allowed = _error_at(limits[0]) if limits and limits[0] is not None else 0
        rows = bars(self._output_errors(), 9, full=allowed)
        scale = f"; the gate allows {_percent(allowed)}" if allowed else ""
        return Errors(
            "output", rows, f"RMS error, as a share of the output's peak{scale}. " * bool(rows) + reason
        )

    def _output_errors(self) -> Iterator[Bar]:
        several = len(self.package.methods) > 1
        for output in self.package.verification.outputs:
            if output.psnr_db is not None:
                error = _error_at(output.psnr_db)
                name = f"{output.method}.{output.name}" if several else output.name
                yield Bar(name, error, _percent(error), formatting.decibels(output.psnr_db))

    def curve(self) -> Plot | None:
        dots = [
            Dot(
                each.size_bytes,
                each.psnr_db,
                f"{formatting.size(each.size_bytes)}, {formatting.decibels(each.psnr_db)}: "
                + ", ".join(f"{count} {scheme}" for scheme, count in each.layers.items()),
                "chosen" if each.chosen else "" if each.accurate_enough else "hollow",
            )
            for each in self.compression.candidates
            if each.psnr_db is not None
        ]
        return plot(Axis("size", formatting.size), Axis("PSNR, dB", formatting.number), [Series("", dots)])

    def recipe(self) -> str:
        return yaml.safe_dump(self.compression.recipe, sort_keys=False) if self.compression.recipe else ""

    def operators(self) -> dict[str, list[tuple[str, int]]]:
        """With their calls, by what runs them."""
        contents = self.package.contents
        own = contents.operators if contents else dict.fromkeys(self.package.operators, 0)
        groups = {"the runtime": own} | (contents.delegated if contents else {})
        return {place: Counter(counts).most_common() for place, counts in groups.items() if counts}

    def snippets(self) -> list[Snippet]:
        methods = [self.config, *self.config.get("methods", {}).values()]
        inputs = (pair for method in methods for pair in method.get("inputs", {}).items())
        return snippets(self.package, frozenset(name for name, spec in inputs if spec.get("image")))


@dataclass
class BuildView:
    manifest: Manifest

    def packages(self) -> list[PackageView]:
        return [PackageView(package, self.manifest.config) for package in self.manifest.packages]

    def failures(self) -> list[tuple[list[str], Failure]]:
        """Each with its targets, as one that comes before conversion is every target's."""
        groups: dict[tuple[str, str], tuple[list[str], Failure]] = {}
        for failure in self.manifest.failures:
            groups.setdefault((failure.stage, failure.message), ([], failure))[0].append(failure.target)
        return list(groups.values())

    def headline(self) -> str:
        packages, failures = self.manifest.packages, self.manifest.failures
        if self.manifest.passed:
            subject = "Each package was" if packages[1:] else "The package was"
            return f"{subject} run from its saved bytes, compared with the model, and met every gate."
        targets = {each.target for each in packages} | {each.target for each in failures}
        passed = sum(package.verification.passed for package in packages)
        return f"{len(targets) - passed} of {formatting.counted(len(targets), 'target')} did not pass."

    def config(self) -> str:
        return as_yaml(self.manifest.config)
