"""One target: convert, verify the saved bytes, repair if they miss, and put the result in place."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packhouse_shared.config import BuildConfig, Target
from packhouse_shared.config.gates import DEFAULT_MIN_PSNR_DB
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.config.targets import REJECTED_FOLDER
from packhouse_shared.errors import Cause, InputError, LimitError, RefusedError
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import hash_file, hash_files, hash_listing, hash_path, size_of
from packhouse_shared.installs import require_format
from packhouse_shared.manifest import Failure, GateResult, Package, TargetResult, Verification
from packhouse_shared.outdir import file_stem
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import runtime_module
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.pipeline import keys
from packhouse_workers.pipeline.cache import Entry
from packhouse_workers.pipeline.context import CONVERT, VERIFY, Context, Stage, converter_imports
from packhouse_workers.sandbox import Errand
from packhouse_workers.verify.advice import differs_around_the_model, likely_causes, uses_most_of_a_limit
from packhouse_workers.verify.gates import FP16_MARGIN_DB, SIZE_GATE, Measured, apply_gates


@dataclass
class _Attempt:
    path: Path
    sha256: str
    converted: Converted
    measured: Measured
    gates: list[GateResult]
    # What the search for a repair found, and could not mend.
    causes: Sequence[Cause] = ()

    @property
    def accurate(self) -> bool:
        return all(gate.passed for gate in self.gates if gate.name != SIZE_GATE)


def package(
    config: BuildConfig, target_name: str, capture_folder: Path, out: Path, context: Context
) -> TargetResult:
    """Writes to `out/<target>/`, or to `out/rejected/<target>/` if a gate was missed."""
    out = out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".work-", dir=out) as work:
        job = _Job(
            config, config.target(target_name), CaptureFolder(capture_folder.absolute()), Path(work), context
        )
        try:
            require_format(job.target.format, RefusedError)
            attempt = job.best_attempt()
        except (RefusedError, InputError) as error:
            return TargetResult(failure=Failure.of(target_name, job.stage, error))
        return job.place(attempt, out)


def _digest(files: dict[str, str], name: str) -> str:
    """What `hash_path` gives for one of the files, or for a folder among them."""
    inside = {
        path.removeprefix(f"{name}/"): each for path, each in files.items() if path.startswith(f"{name}/")
    }
    return files.get(name) or hash_listing(inside)


@dataclass
class _Job:
    config: BuildConfig
    target: Target
    capture: CaptureFolder
    work: Path
    context: Context
    stage: str = "convert"

    def best_attempt(self) -> _Attempt:
        """Where `auto` misses, a plain scheme may not."""
        attempt = self._mended()
        if attempt.accurate or differs_around_the_model(attempt.measured.verification):
            return attempt
        for scheme in attempt.converted.plain_schemes:
            target = self.target.model_copy(update={"compression": scheme})
            config = self.config.model_copy(update={"targets": [target], "benchmarks": []})
            plain = replace(self, config=config, target=target, work=self.work / scheme)._mended()
            if plain.measured.verification.passed:
                plain.converted.details["recipe"] = {"compression": scheme, "overrides": target.overrides}
                plain.converted.warnings.append(f"the recipe of `auto` missed the gates, so this is {scheme}")
                return plain
        return attempt

    def _mended(self) -> _Attempt:
        first = self._verify(*self._convert("convert"))
        if first.accurate and not self._passes_narrowly(first):
            return first
        if differs_around_the_model(first.measured.verification):
            return first
        try:
            path, digest, converted = self._convert("repair")
        except RefusedError as refusal:
            first.causes = refusal.causes
            first.converted.warnings += [] if refusal.causes else [str(refusal)]
            return first
        if digest == first.sha256:
            first.converted.warnings = converted.warnings
            return first
        second = self._verify(path, digest, converted)
        return first if first.accurate and not second.accurate else second

    def _passes_narrowly(self, attempt: _Attempt) -> bool:
        """Rounding alone leaves far more than this, so the next input may well miss the gate."""
        task = attempt.measured.verification.task
        if task and self.target.is_lossy and self.target.compression != AUTO:
            return uses_most_of_a_limit(task, self.config.gates_for(self.target))
        is_plain_half = (
            getattr(self.target, "precision", None) == "fp16" and self.target.compression == "none"
        )
        return is_plain_half and any(
            gate.name == "min_psnr_db" and gate.value < min(gate.limit, DEFAULT_MIN_PSNR_DB) + FP16_MARGIN_DB
            for gate in attempt.gates
            if gate.value is not None and gate.limit is not None
        )

    def _convert(self, stage_name: str) -> tuple[Path, str, Converted]:
        kind = FORMATS[self.target.format]
        path = self.work / stage_name / (file_stem(self.config.name) + kind.suffix)
        arguments = {
            "config": self.config.to_json(),
            "target": self.target.name,
            "capture": str(self.capture.path),
            "path": str(path),
            "remedies": list(Remedy) if stage_name == "repair" else [],
        }
        errand = Errand(
            f"{CONVERT}:convert",
            arguments,
            path.parent,
            [self.capture.path],
            converter_imports(kind.name),
        )
        self.stage = "convert"
        key = keys.conversion_key(self.config, self.target, self._capture_digest, stage_name == "repair")
        with self.context.stage(stage_name, self.target.name) as stage:
            entry = self._cached(stage, errand, key, path.parent)
            return path, _digest(entry.files, path.name), Converted.model_validate(entry.result)

    @cached_property
    def _capture_digest(self) -> str:
        noted = self.capture.digest_file
        if not self.context.cache:
            return ""
        return noted.read_text(encoding="utf-8") if noted.exists() else hash_path(self.capture.path)

    def _cached(self, stage: Stage, errand: Errand, key: str, files: Path | None = None) -> Entry:
        cache = self.context.cache
        if cache is None:
            return Entry(stage.run(errand), hash_files(files) if files else {})
        if entry := cache.restore(key, files):
            stage.outcome = "cached"
            return entry
        return cache.store(key, stage.run(errand), files)

    def _verify(self, path: Path, digest: str, converted: Converted) -> _Attempt:
        kind = FORMATS[self.target.format]
        errand = Errand(
            f"{VERIFY}:verify",
            {
                "path": str(path),
                "format_name": kind.name,
                "capture": str(self.capture.path),
                "calibrated": converted.calibrated,
                "lossy": self.target.is_lossy,
            },
            write=self.work / "verify",
            read=[path.parent, self.capture.index_file, self.capture.samples, self.capture.assets],
            preload=[VERIFY, runtime_module(kind.name)],
        )
        self.stage = "verify"
        key = keys.key(
            "verify", self._capture_digest, kind.name, digest, converted.calibrated, self.target.is_lossy
        )
        with self.context.stage("verify", self.target.name) as stage:
            try:
                measured = Measured.model_validate(self._cached(stage, errand, key).result)
            except LimitError:
                raise
            except RefusedError as crash:
                nothing = Verification(
                    passed=False, psnr_db=None, level="host", inputs="generated", samples=0
                )
                measured = Measured(verification=nothing, error=str(crash))
            limits = self.config.gates_for(self.target)
            gates = apply_gates(measured, size_of(path), limits, bool(self.capture.read_index().labels))
            measured.verification.passed = all(gate.passed for gate in gates)
            stage.failed = not measured.verification.passed
            if headline := measured.verification.headline:
                stage.outcome = f"{headline}, {stage.outcome}".rstrip(", ")
        return _Attempt(path, digest, converted, measured, gates)

    def place(self, attempt: _Attempt, out: Path) -> TargetResult:
        verification, converted = attempt.measured.verification, attempt.converted
        prefix = self.target.name if verification.passed else f"{REJECTED_FOLDER}/{self.target.name}"
        folder, name = out / prefix, attempt.path.name
        folder.parent.mkdir(exist_ok=True)
        shutil.move(attempt.path.parent, folder)
        if any(self.capture.assets.glob("*")):
            shutil.copytree(self.capture.assets, folder / "assets")
        beside = {
            file.relative_to(folder).as_posix(): hash_file(file)
            for file in sorted(folder.rglob("*"))
            if file.is_file() and not file.is_relative_to(folder / name)
        }
        listed = FORMATS[self.target.format].operator_list
        package = Package(
            target=self.target.name,
            format=self.target.format,
            path=f"{prefix}/{name}",
            sha256=attempt.sha256,
            size_bytes=size_of(folder / name),
            verification=verification,
            repairs=converted.repairs,
            gates=attempt.gates,
            compression=self.target.compression,
            methods=attempt.measured.methods,
            operators=converted.operators,
            backends=converted.backends,
            operator_list=f"{prefix}/{listed}" if listed in beside else None,
            contents=attempt.measured.contents,
            details=converted.details,
            files={f"{prefix}/{path}": digest for path, digest in beside.items()},
            warnings=list(dict.fromkeys(converted.warnings + attempt.measured.warnings)),
        )
        missed = "; ".join(gate.message for gate in attempt.gates if not gate.passed)
        causes = attempt.causes or converted.causes or likely_causes(verification, attempt.gates, self.target)
        failure = Failure.of(self.target.name, "verify", RefusedError(missed, causes)) if missed else None
        return TargetResult(package=package, failure=failure)
