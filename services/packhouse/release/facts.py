"""Everything that a verdict is drawn from, whether a server or a local build found it out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from packhouse.operators.check import AppBuild
from packhouse.release.pinned import Lock, PinnedModel
from packhouse.release.policy import ModelChecks
from packhouse.release.rest import AppPolicy
from packhouse_shared.bench.results import PackageResult
from packhouse_shared.manifest import Manifest


@dataclass(frozen=True)
class BuiltModel:
    """`pinned` is None if its build did not pass, and then `failures` says why."""

    name: str
    version: str
    checks: ModelChecks
    pinned: PinnedModel | None
    failures: list[str] = field(default_factory=list)
    manifest: Manifest | None = None


@dataclass(frozen=True)
class Records:
    """What only a server knows."""

    # None for an app that the server has never heard of.
    shipped: list[AppBuild] | None
    # The registry's entry for a name and a version.
    registered: Callable[[str, str], PinnedModel | None]
    # The channels from which a name's version was rolled back, unless it is on the release's again.
    rolled_back: Callable[[str, str], list[str]]
    # The version that an app build is given today, by the model's name, leaving out one version.
    served: Callable[[AppBuild, str, str], PinnedModel | None]
    # The latest results for a package's hash, on every runner.
    results: Callable[[str], Iterable[PackageResult]]


@dataclass(frozen=True)
class Facts:
    policy: AppPolicy
    models: list[BuiltModel]
    last_release: Lock | None = None
    records: Records | None = None


def failures_of(manifest: Manifest) -> list[str]:
    return [f"{each.target} failed to {each.stage}: {each.message}" for each in manifest.failures]
