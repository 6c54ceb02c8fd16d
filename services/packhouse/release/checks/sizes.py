"""Size of each package and of each platform's whole, outright and as growth over the last release."""

from collections.abc import Iterator
from typing import Any

from packhouse.release.checks.findings import finding
from packhouse.release.plan import Plan
from packhouse.release.policy import CheckName, allowed_growth
from packhouse.release.verdict import Finding
from packhouse_shared.units import size_text


def sizes(plan: Plan) -> Iterator[Finding]:
    for item in plan.shipping:
        size, place = item.package.size_bytes, {"model": item.model.name, "target": item.package.target}
        if item.checks.max_size:
            yield _size("size", size, item.checks.max_size, place)
        if item.checks.max_growth:
            before = item.before.size_bytes if item.before else None
            yield _growth(plan, "growth", size, before, item.checks.max_growth, place)


def totals(plan: Plan) -> Iterator[Finding]:
    checks, last = plan.facts.policy.checks, plan.facts.last_release
    whole = len(plan.models) == len(plan.facts.models)
    for name, platform in plan.platforms.items():
        size, place = plan.lock.total_size(name), {"on": name}
        found = []
        if limit := platform.max_total_size or checks.max_total_size:
            found.append(_size("total_size", size, limit, place))
        if checks.max_total_growth:
            before = last.total_size(name) if last and name in last.platforms else None
            found.append(_growth(plan, "total_growth", size, before, checks.max_total_growth, place))
        for each in found:
            yield each if whole else finding(each.check, "unmeasured", "not every model was built", **place)


def _size(check: CheckName, size: int, limit: int, place: dict[str, Any]) -> Finding:
    over = f", {size_text(size - limit)} over" if size > limit else ", within"
    message = f"{size_text(size)}{over} the limit of {size_text(limit)}"
    return finding(check, size <= limit, message, value=size, limit=limit, **place)


def _growth(
    plan: Plan, check: CheckName, size: int, before: int | None, limit: str, place: dict[str, Any]
) -> Finding:
    if before is None:
        return no_baseline(plan, check, **place)
    allowed = allowed_growth(limit, before)
    change = f"{size / max(before, 1) - 1:+.1%}"
    message = f"from {size_text(before)} to {size_text(size)} ({change}); it may grow by {limit}"
    return finding(check, size - before <= allowed, message, value=size - before, limit=allowed, **place)


def no_baseline(plan: Plan, check: CheckName, **place: Any) -> Finding:
    """A server knows that nothing came before. Without one, nobody does."""
    if plan.facts.records or plan.facts.last_release:
        return finding(check, "unchecked", "no earlier release has it to compare with", **place)
    return finding(
        check,
        "unmeasured",
        "there is no lock of a last release; commit it, or give it as `last_release`",
        **place,
    )
