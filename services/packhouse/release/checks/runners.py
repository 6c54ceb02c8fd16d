"""What only a runner can tell: latency, memory, slow-downs, and whether the real runtime agrees."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packhouse.bench.compare import compare
from packhouse.release.checks.findings import about, finding
from packhouse.release.checks.sizes import no_baseline
from packhouse.release.pinned import PinnedPackage
from packhouse.release.plan import Plan, Shipping
from packhouse.release.policy import RUNNER_LIMITS, CheckName, RunnerLimits, share_of
from packhouse.release.verdict import Finding
from packhouse_shared.bench.results import ComputeUnits, PackageResult, Run
from packhouse_shared.units import size_text


@dataclass(frozen=True)
class Measurement:
    """A package that a runner must time. With no name, any runner will do."""

    build_id: str
    target: str
    runner: str | None
    compute_units: ComputeUnits


def _limits(item: Shipping) -> list[RunnerLimits]:
    return [
        each for each in item.checks.runners or [] if each.admits(item.package.format, item.package.target)
    ]


def _results(plan: Plan, package: PinnedPackage, limits: RunnerLimits | None) -> list[PackageResult]:
    every = plan.facts.records.results(package.sha256) if plan.facts.records else ()
    return [
        result
        for result in every
        if limits is None
        or (
            (result.runner or "").lower() == limits.name.lower()
            and result.compute_units in (None, limits.compute_units)
        )
    ]


def _on_device(plan: Plan, package: PinnedPackage) -> list[PackageResult]:
    results = _results(plan, package, None)
    return [
        each for each in results if each.failed or (each.verification and each.verification.level == "device")
    ]


def outstanding(plan: Plan) -> list[Measurement]:
    """What has no steady result yet. What failed is tried again, as the runner may have been at fault."""
    wanted = []
    for item in plan.shipping:
        build_id, target = item.model.build_id or "", item.package.target
        if item.checks.on_device:
            checked = _on_device(plan, item.package)
            wanted += [] if checked else [Measurement(build_id, target, None, "all")]
            failed = (each for each in checked if each.failed)
            wanted += [
                Measurement(build_id, target, each.runner, each.compute_units or "all") for each in failed
            ]
        for limits in _limits(item):
            subjects = [(build_id, item.package)]
            if limits.max_regression and item.model_before and item.before:
                subjects.append((item.model_before.build_id or "", item.before))
            for owner, package in subjects:
                results = _results(plan, package, limits)
                if not (results and all(result.reusable for result in results)):
                    wanted.append(Measurement(owner, package.target, limits.name, limits.compute_units))
    return list(dict.fromkeys(wanted))


def devices(plan: Plan) -> Iterator[Finding]:
    for item in plan.shipping:
        if not item.checks.on_device:
            continue
        results = _on_device(plan, item.package)
        if not results:
            yield about(item, "device", "unmeasured", _absent(plan, "no runner has verified it"))
        for runner in dict.fromkeys(result.runner for result in results):
            failed = [result for result in results if result.runner == runner and result.failed]
            lines = [f"{result.label}: {result.reason or '; '.join(_problems(result))}" for result in failed]
            message = "\n".join(lines) or "its outputs in the real runtime meet the build's gates"
            yield about(item, "device", not failed, message, on=runner)


def _problems(result: PackageResult) -> list[str]:
    return result.verification.problems if result.verification else []


def performance(plan: Plan) -> Iterator[Finding]:
    used = []
    for item in plan.shipping:
        for limits in _limits(item):
            used.append(limits)
            results = _results(plan, item.package, limits)
            for check in _required(limits):
                if trouble := _trouble(plan, results):
                    yield about(item, check, "unmeasured", trouble, on=limits.name)
                elif check == "regression":
                    yield _regression(plan, item, limits, results)
                elif check in ("decoding", "prompt"):
                    yield _fast_enough(item, check, limits, results)
                else:
                    yield _within(item, check, limits, results)
    asked = [
        each
        for model in plan.facts.models
        for each in model.checks.over(plan.facts.policy.checks).runners or []
    ]
    for limits in {id(each): each for each in asked if not any(each is other for other in used)}.values():
        for check in _required(limits):
            yield finding(
                check, "unmeasured", "no package that ships has its format and targets", on=limits.name
            )


def _required(limits: RunnerLimits) -> list[CheckName]:
    return [name for name, key in RUNNER_LIMITS.items() if getattr(limits, key)]


def _absent(plan: Plan, message: str) -> str:
    return message if plan.facts.records else "runners attach to a server, and this check has none"


def _trouble(plan: Plan, results: list[PackageResult]) -> str | None:
    if not results:
        return _absent(plan, "the runner has not measured it; is it attached, and can it run this format?")
    untimed = [result for result in results if result.status != "ok" or result.median_us is None]
    return "\n".join(f"{result.label} {result.status}: {result.reason}" for result in untimed) or None


def _within(item: Shipping, check: CheckName, limits: RunnerLimits, results: list[PackageResult]) -> Finding:
    """By the worst of its methods."""
    if check == "latency":
        worst = max(results, key=lambda result: result.median_us or 0)
        value, limit = (worst.median_us or 0) / 1e6, limits.max_latency or 0
        noise = " on a noisy machine" if worst.noisy else ""
        message = f"{worst.method} takes {value * 1e3:.4g} ms{noise}; the limit is {limit * 1e3:g} ms"
    elif any(result.peak_memory_bytes is None for result in results):
        return about(item, check, "unmeasured", "the runner reported no peak memory", on=limits.name)
    else:
        value, limit = max(result.peak_memory_bytes or 0 for result in results), limits.max_memory or 0
        message = f"it peaks at {size_text(value)}; the limit is {size_text(limit)}"
    return about(item, check, value <= limit, message, on=limits.name, value=value, limit=limit)


def _fast_enough(
    item: Shipping, check: CheckName, limits: RunnerLimits, results: list[PackageResult]
) -> Finding:
    key = RUNNER_LIMITS[check]
    rates = [rate for result in results if (rate := getattr(result, key.removeprefix("min_")))]
    if not rates:
        message = (
            f"the runner reported no {key.removeprefix('min_')}; set this limit on a model that writes text"
        )
        return about(item, check, "unmeasured", message, on=limits.name)
    value, limit = min(rates), getattr(limits, key)
    message = f"its {check} runs at {value:,.1f} tokens a second; {limit:g} are needed"
    return about(item, check, value >= limit, message, on=limits.name, value=value, limit=limit)


def _regression(plan: Plan, item: Shipping, limits: RunnerLimits, results: list[PackageResult]) -> Finding:
    if item.before is None:
        return no_baseline(
            plan, "regression", model=item.model.name, target=item.package.target, on=limits.name
        )
    earlier = _results(plan, item.before, limits)
    if trouble := _trouble(plan, earlier):
        return about(
            item, "regression", "unmeasured", f"the last release's package: {trouble}", on=limits.name
        )
    threshold, before = share_of(limits.max_regression or ""), {each.method: each for each in earlier}
    changes = [
        (result.method, compare(_alone(before[result.method]), _alone(result), threshold).packages[0])
        for result in results
        if result.method in before
    ]
    if not changes:
        return about(
            item, "regression", "unchecked", "it shares no method with the last release", on=limits.name
        )
    method, worst = max(changes, key=lambda pair: (pair[1].verdict == "regressed", pair[1].ratio or 0))
    slower = (worst.ratio or 1) - 1
    message = f"{method} takes {slower:+.1%} over the last release; the limit is {limits.max_regression}"
    if worst.verdict == "unclear" and slower > threshold:
        return about(
            item, "regression", "unmeasured", f"{message}, but noise could explain it", on=limits.name
        )
    return about(
        item, "regression", slower <= threshold, message, on=limits.name, value=slower, limit=threshold
    )


def _alone(result: PackageResult) -> Run:
    """Under one label, so that a renamed target is still compared."""
    return Run(packages=[replace(result, target="package", compute_units=None)])
