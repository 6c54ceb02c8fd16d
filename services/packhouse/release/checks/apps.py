"""That the app can load its models: on each platform, in the build about to ship, and in those that have."""

from collections.abc import Iterator

from packhouse.operators.check import Verdict as Loading
from packhouse.release.checks.findings import about, finding
from packhouse.release.loading import best_package, lowest_system, offered
from packhouse.release.pinned import PinnedModel, PinnedPackage
from packhouse.release.plan import PlacedBuild, Plan
from packhouse.release.policy import CheckName
from packhouse.release.verdict import Finding, Kept, Outcome
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.versions import system_level


def platforms(plan: Plan) -> Iterator[Finding]:
    for model in plan.models:
        for name in plan.platforms:
            if not any(name in package.platforms for package in model.packages):
                targets = ", ".join(package.target for package in model.packages)
                message = f"none of its targets ({targets}) is for this platform"
                yield finding("platform", False, message, model=model.name, on=name)


def systems(plan: Plan) -> Iterator[Finding]:
    """Against the oldest system that the platform or one of its candidates states."""
    for name, platform in plan.platforms.items():
        stated = [platform.min_os, *(each.build.min_os for each in plan.candidates if each.platform == name)]
        lowest = min(filter(None, stated), key=system_level, default=None)
        for item in plan.shipping:
            if lowest is None or name not in item.package.platforms:
                continue
            if (needed := lowest_system(item.package, name)) is None:
                yield about(item, "min_os", "unmeasured", "the package states no lowest system", on=name)
                continue
            who = (
                "it"
                if item.package.needs.min_os == f"{name}{needed}"
                else f"its runtime, {item.package.format},"
            )
            message = f"{who} needs {name}{needed}, and the app runs on {lowest}"
            yield about(item, "min_os", needed <= system_level(lowest), message, on=name)


def candidates(plan: Plan) -> Iterator[Finding]:
    if not (plan.candidates or plan.shipped):
        yield finding(
            "candidate", "unchecked", "no app build is given, so operators and backends are unchecked"
        )
    for candidate in plan.candidates:
        for model in plan.models:
            if carried := plan.carried_by(candidate, model):
                package, loading = best_package(carried, plan.as_recorded(candidate))
                if (
                    FORMATS[package.format].is_in_system
                    and package.needs.min_os
                    and not candidate.build.min_os
                ):
                    loading.unchecked.append(
                        "min_os: the build gives none, so the Swift package's is assumed"
                    )
                yield from _loading("candidate", model, package, loading)
            else:
                message = f"the release has no package of it for {candidate.platform or 'any platform'}"
                yield finding("candidate", False, message, model=model.name, on=candidate.build.build)


def shipped(plan: Plan, kept: list[Kept]) -> Iterator[Finding]:
    """Adds to `kept` each build that stays on an earlier version."""
    for model in plan.models:
        tried = [(each, *best_package(offered(model, each.platform), each.build)) for each in plan.shipped]
        # Keeping the old version everywhere would ship the new one to nobody.
        wanted = bool(plan.candidates) or any(loading.loads for _, _, loading in tried)
        for build, package, loading in tried:
            first, *notes = _loading("shipped", model, package, loading)
            if loading.missing:
                earlier = _served(plan, build, model)
                if earlier and wanted:
                    kept.append(Kept(build=loading.build, model=model.name, version=earlier.version))
                    first.outcome = "passed"
                    first.message = f"it keeps version {earlier.version}, as {first.message}"
                elif earlier:
                    first.message += (
                        f"\nit could keep version {earlier.version}, once a `candidate` loads this one"
                    )
                else:
                    first.message += "\nthe registry has no earlier version for it to keep"
            yield from (first, *notes)
        for build in plan.namesakes:
            package, loading = best_package(offered(model, build.platform), build.build)
            if loading.missing:
                first = _loading("shipped", model, package, loading)[0]
                first.message += "\nthis is the build that was published; give the candidate a new name"
                yield first


def _served(plan: Plan, shipped: PlacedBuild, model: PinnedModel) -> PinnedModel | None:
    records = plan.facts.records
    return records.served(shipped.build, model.name, model.version) if records else None


def _loading(check: CheckName, model: PinnedModel, package: PinnedPackage, loading: Loading) -> list[Finding]:
    place = {"model": model.name, "target": package.target, "on": loading.build}
    if loading.loads:
        lines = [f"it lacks nothing that was checked for version {model.version}"]
    elif loading.missing:
        lines = [f"it can't load version {model.version}:", *loading.obstacles]
    else:
        lines = [f"it is not known to load version {model.version}:", *loading.obstacles]
    lines += [f"warning: {warning}" for warning in loading.warnings]
    outcome: Outcome = "passed" if loading.loads else "failed" if loading.missing else "unmeasured"
    found = [finding(check, outcome, "\n".join(lines), **place)]
    if loading.unchecked:
        found.append(finding(check, "unchecked", "\n".join(loading.unchecked), **place))
    return found
