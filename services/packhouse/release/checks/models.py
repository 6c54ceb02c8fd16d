"""That each model was built, is what its version says, is accurate, and can still be called as before."""

import shlex
from collections.abc import Iterator

from packhouse.release.checks.findings import about, finding
from packhouse.release.layout.entries import namesakes
from packhouse.release.loading import interface_changes
from packhouse.release.plan import Plan, Shipping
from packhouse.release.verdict import Finding


def builds(plan: Plan) -> Iterator[Finding]:
    records = plan.facts.records
    for built in plan.facts.models:
        if built.pinned is None:
            yield finding("build", False, "\n".join(built.failures), model=built.name)
            continue
        yield finding("build", True, f"version {built.version} met its own gates", model=built.name)
        known = records and records.registered(built.name, built.version)
        if known and known.contents != built.pinned.contents:
            message = (
                f"version {built.version} is in the registry with other files; raise `version` in its config"
            )
            yield finding("version", False, message, model=built.name)
        if records and (channels := records.rolled_back(built.name, built.version)):
            command = [
                "packhouse",
                "models",
                "promote",
                built.name,
                built.version,
                "-c",
                plan.facts.policy.channel,
            ]
            message = (
                f"version {built.version} was rolled back on {', '.join(channels)}; "
                f"release another version, or promote it again: {shlex.join(command)}"
            )
            yield finding("rollback", False, message, model=built.name)


def names(plan: Plan) -> Iterator[Finding]:
    """Generated code can't tell two models apart without making one's name depend on the other."""
    for platform in plan.platforms:
        for group in namesakes(plan.lock.on(platform)):
            first, *others = (entry.model.name for entry in group)
            message = f"in the app's code it would have the same name as {', '.join(others)}; rename one"
            yield finding("name", False, message, model=first, on=platform)


def warnings(plan: Plan) -> Iterator[str]:
    """What the builds warned of, for each model and each package that reaches users."""
    for built in plan.facts.models:
        if built.manifest:
            yield from (f"{built.name}: {warning}" for warning in built.manifest.warnings)
    for item in plan.shipping:
        subject = f"{item.model.name} ({item.package.target})"
        yield from (f"{subject}: {warning}" for warning in item.built.warnings)
        if item.built.compression != "none" and item.package.verification.inputs == "generated":
            yield (
                f"{subject}: its {item.built.compression} compression was judged on generated inputs, "
                "and may lose more on real ones"
            )


def accuracy(plan: Plan) -> Iterator[Finding]:
    for item in plan.shipping:
        verified, checks = item.package.verification, item.checks
        how = f"{verified.level}, {verified.samples} {verified.inputs} samples"
        if checks.min_psnr_db is not None:
            yield _at_least(item, "PSNR", verified.psnr_db, checks.min_psnr_db, "{:.1f} dB", how)
        if checks.min_top1_agreement is not None:
            yield _at_least(
                item, "top-1 agreement", verified.top1_agreement, checks.min_top1_agreement, "{:.1%}", how
            )
        if checks.real_inputs:
            real = verified.inputs == "real"
            yield about(
                item, "accuracy", real, f"verified on {verified.inputs} inputs; real ones are required"
            )
        if verified.calibration_samples:
            real = verified.inputs != "generated"
            advice = "" if real else "; give its config real `samples`"
            yield about(item, "calibration", real, f"calibrated with {verified.inputs} inputs{advice}")


def _at_least(item: Shipping, name: str, value: float | None, limit: float, form: str, how: str) -> Finding:
    if value is None:
        return about(item, "accuracy", "unmeasured", f"its {name} was not measured", limit=limit)
    message = f"{name} is {form.format(value)} ({how}); the least allowed is {form.format(limit)}"
    return about(item, "accuracy", value >= limit, message, value=value, limit=limit)


def interfaces(plan: Plan) -> Iterator[Finding]:
    for item in plan.shipping:
        if item.model_before:
            changes = interface_changes(item.model_before, item.package)
            since = f"since version {item.model_before.version}"
            message = "\n".join([f"changed {since}:", *changes]) if changes else f"no breaking change {since}"
            yield about(item, "interface", not changes, message)
