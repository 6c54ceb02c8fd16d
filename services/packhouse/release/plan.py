"""Decides which package of each model goes in the app on each platform, and which reach shipped builds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packhouse.operators.check import AppBuild
from packhouse.release.facts import Facts
from packhouse.release.loading import best_package, lowest_system, offered, platform_of, runs_on
from packhouse.release.pinned import Lock, PinnedModel, PinnedPackage
from packhouse.release.policy import PLATFORMS, ModelChecks, Platform, PlatformName
from packhouse.release.rest import RequestedBuild
from packhouse_shared.formats import FORMATS
from packhouse_shared.manifest import Package
from packhouse_shared.operators.app import select
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.operators.versions import system_level
from packhouse_shared.text import decode


@dataclass(frozen=True)
class PlacedBuild:
    build: AppBuild
    platform: PlatformName | None
    from_release: bool = False

    @property
    def is_in_system(self) -> bool:
        return bool(self.build.format and FORMATS[self.build.format].is_in_system)

    @classmethod
    def of(cls, given: RequestedBuild) -> "PlacedBuild":
        name, text = f"build {given.build}", given.operators
        linked = None if text is None else parse_list(decode(text.encode(), name), name)
        build = given.app_build(given.build, linked)
        return cls(build, given.platform or platform_of(build), given.from_release)


@dataclass(frozen=True)
class Shipping:
    """A package that reaches users, with the same target's package in the last release."""

    model: PinnedModel
    package: PinnedPackage
    checks: ModelChecks
    model_before: PinnedModel | None
    before: PinnedPackage | None
    # Its entry in the build's manifest.
    built: Package


class Plan:
    def __init__(self, facts: Facts) -> None:
        self.facts, policy = facts, facts.policy
        self.models = [built.pinned.model_copy(deep=True) for built in facts.models if built.pinned]
        self.candidates = [PlacedBuild.of(each) for each in policy.candidate]
        self.shipped = [PlacedBuild.of(each) for each in policy.shipped]
        named = {each.build for each in (*policy.candidate, *policy.shipped)}
        known = (facts.records.shipped if facts.records else None) or []
        recorded = [PlacedBuild(each, platform_of(each)) for each in known]
        self.shipped += [each for each in recorded if each.build.build not in named]
        # Publishing would write a candidate over these records, and they may be in the field.
        reused = {each.build for each in policy.candidate}
        self.namesakes = [each for each in recorded if each.build.build in reused]
        self.platforms = policy.platforms or {name: Platform() for name in PLATFORMS if self._implied(name)}
        self.candidates = [self._with_min_os(each) for each in self.candidates]
        for model in self.models:
            for name in self.platforms:
                for package in self._choose(model, name):
                    package.platforms = sorted({*package.platforms, name})
        self.lock = Lock(
            app=policy.app,
            platforms={name: platform.min_os for name, platform in self.platforms.items()},
            models=[
                model.model_copy(update={"packages": [each for each in model.packages if each.platforms]})
                for model in sorted(self.models, key=lambda model: model.name)
            ],
        )
        self.candidates = [self._linked(each) if each.from_release else each for each in self.candidates]
        self.shipping = list(self._shipping())

    def _implied(self, name: PlatformName) -> bool:
        """With no `platforms`: those of the candidates, or else each that can run every model."""
        if self.candidates and all(each.platform for each in self.candidates):
            return any(each.platform == name for each in self.candidates)
        return all(any(runs_on(package, name) for package in model.packages) for model in self.models)

    def _with_min_os(self, candidate: PlacedBuild) -> PlacedBuild:
        platform = self.platforms.get(candidate.platform) if candidate.platform else None
        min_os = candidate.build.min_os or (platform.min_os if platform else None)
        return replace(candidate, build=replace(candidate.build, min_os=min_os))

    def _choose(self, model: PinnedModel, name: PlatformName) -> list[PinnedPackage]:
        usable = [
            each
            for each in model.packages
            if runs_on(each, name) and self.platforms[name].admits(each.format, each.target)
        ]
        formats = {package.format for package in usable}
        # With no candidate, the next build is taken to be like the last one that shipped.
        builds = [each for each in self.candidates or self.shipped if each.build.format in formats]
        builds = [each for each in builds if each.platform == name] or [
            each for each in builds if not each.platform
        ]
        if builds:
            return [
                best_package(usable, each.build)[0] for each in (builds if self.candidates else builds[-1:])
            ]
        min_os = self.platforms[name].min_os

        def too_new(package: PinnedPackage) -> bool:
            return min_os is not None and (lowest_system(package, name) or 0) > system_level(min_os)

        return sorted(usable, key=lambda package: (too_new(package), [*FORMATS].index(package.format)))[:1]

    def carried_by(self, candidate: PlacedBuild, model: PinnedModel) -> list[PinnedPackage]:
        wanted = {candidate.platform} if candidate.platform else set(PLATFORMS)
        return [package for package in model.packages if wanted.intersection(package.platforms)]

    def as_recorded(self, candidate: PlacedBuild) -> AppBuild:
        """A Core ML build that gives no `min_os` has at least the one that its Swift package declares."""
        if candidate.build.min_os or not candidate.is_in_system:
            return candidate.build
        lowest = max((lowest_system(package, "ios") or 0 for _, package in self.lock.on("ios")), default=0)
        return replace(candidate.build, min_os=f"ios{lowest}" if lowest else None)

    def _linked(self, candidate: PlacedBuild) -> PlacedBuild:
        build = candidate.build
        if candidate.is_in_system or not build.format:
            return candidate
        # Of unknown platform, it can count only on what every platform's list has.
        carried = [package for model in self.models for package in self.carried_by(candidate, model)]
        own = [package for package in carried if package.format == build.format]
        platforms = {name for package in own for name in package.platforms}
        everywhere = [package for package in own if candidate.platform or set(package.platforms) == platforms]
        selection = select([package.requirements() for package in everywhere])
        linked = selection.of(build.format)
        backends = selection.backends if build.backends is None else build.backends
        return replace(candidate, build=replace(build, operators=linked, backends=backends))

    def _shipping(self) -> Iterator[Shipping]:
        checks = {built.name: built.checks.over(self.facts.policy.checks) for built in self.facts.models}
        manifests = (built.manifest for built in self.facts.models if built.manifest)
        entries = {(each.name, package.target): package for each in manifests for package in each.packages}
        for model in self.models:
            choices = [best_package(offered(model, each.platform), each.build) for each in self.shipped]
            served = {package.target for package, verdict in choices if verdict.loads}
            earlier = self.facts.last_release.model(model.name) if self.facts.last_release else None
            for package in model.packages:
                if package.platforms or package.target in served:
                    before, built = _counterpart(package, earlier), entries[model.name, package.target]
                    yield Shipping(model, package, checks[model.name], earlier, before, built)


def _counterpart(package: PinnedPackage, earlier: PinnedModel | None) -> PinnedPackage | None:
    """By target, or else by platform, so that renaming a target hides no growth."""
    packages = earlier.packages if earlier else []
    same = [each for each in packages if each.target == package.target]
    return next(
        iter(same or [each for each in packages if set(each.platforms) & set(package.platforms)]), None
    )
