"""Runs every check, applies the waivers, and gives the verdict."""

from datetime import UTC, date, datetime

from packhouse.release.checks import apps, models, runners, sizes
from packhouse.release.plan import Plan
from packhouse.release.policy import Waiver
from packhouse.release.verdict import Finding, Kept, PackageSummary, Verdict


def judge(plan: Plan) -> Verdict:
    kept: list[Kept] = []
    findings = [
        *models.builds(plan),
        *models.names(plan),
        *apps.platforms(plan),
        *apps.systems(plan),
        *apps.candidates(plan),
        *apps.shipped(plan, kept),
        *models.accuracy(plan),
        *models.interfaces(plan),
        *sizes.sizes(plan),
        *sizes.totals(plan),
        *runners.devices(plan),
        *runners.performance(plan),
    ]
    warnings = _waive(findings, plan.facts.policy.waivers, datetime.now(UTC).date())
    warnings += models.warnings(plan)
    last = plan.facts.last_release
    gone = (
        {model.name for model in last.models} - {model.name for model in plan.facts.models} if last else set()
    )
    warnings += [f"{name} was in the last release, and is not in this one" for name in sorted(gone)]
    if plan.facts.records and plan.facts.records.shipped is None:
        warnings.append(
            f"the server has no app {plan.facts.policy.app!r} yet, and so no shipped builds of it"
        )
    packages = [
        PackageSummary(
            model=item.model.name,
            version=item.model.version,
            target=item.package.target,
            platforms=list(item.package.platforms),
            size_bytes=item.package.size_bytes,
            size_before=item.before and item.before.size_bytes,
            psnr_db=item.package.verification.psnr_db,
            level=item.package.verification.level,
            headline=item.package.verification.headline,
            compression=item.built.compression,
            inputs=item.package.verification.inputs,
        )
        for item in plan.shipping
    ]
    return Verdict(
        app=plan.facts.policy.app,
        passed=not any(finding.blocks for finding in findings),
        findings=findings,
        packages=packages,
        kept=kept,
        warnings=warnings,
    )


def _waive(findings: list[Finding], waivers: list[Waiver], today: date) -> list[str]:
    """Gives a warning for each waiver that has nothing to waive."""
    blocking = [finding for finding in findings if finding.blocks]
    warnings = []
    for waiver in sorted(waivers, key=lambda waiver: waiver.expires, reverse=True):
        covered = [finding for finding in blocking if _covers(waiver, finding)]
        if not covered:
            warnings.append(
                f"the {waiver.check} waiver until {waiver.expires} is not needed: {waiver.reason}"
            )
        for finding in covered:
            if finding.blocks and waiver.expires < today:
                finding.message += f"\nits waiver expired on {waiver.expires}"
            elif finding.blocks:
                finding.outcome = "waived"
                finding.message += f"\nwaived until {waiver.expires}: {waiver.reason}"
    return warnings


def _covers(waiver: Waiver, finding: Finding) -> bool:
    narrowed = all(getattr(waiver, key) in (None, getattr(finding, key)) for key in ("model", "target", "on"))
    return waiver.check == finding.check and narrowed
