"""A build's course, here or on a server: one capture, each target from it, then a verdict."""

from collections.abc import Sequence

from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import PackhouseError
from packhouse_shared.manifest import CaptureRecord, Failure, Manifest, TargetResult


def assemble(config: BuildConfig, capture: CaptureRecord | None, results: Sequence[TargetResult]) -> Manifest:
    packages = [result.package for result in results if result.package]
    failures = [result.failure for result in results if result.failure]
    verified = {package.target for package in packages if package.verification.passed}
    return Manifest(
        name=config.name,
        version=config.version,
        passed=not failures and verified == {target.name for target in config.targets},
        packages=packages,
        failures=failures,
        config=config.to_json(),
        **(dict(capture) if capture else {}),
    )


def refused(config: BuildConfig, refusal: PackhouseError) -> Manifest:
    """A model that can't be captured fails every target."""
    failures = [Failure.of(target.name, "capture", refusal) for target in config.targets]
    return assemble(config, None, [TargetResult(failure=failure) for failure in failures])
