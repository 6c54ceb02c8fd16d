"""The answer to "may these models ship in this app?"."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

from packhouse.release.policy import CheckName

Outcome = Literal["passed", "failed", "unmeasured", "waived", "unchecked"]


class Finding(BaseModel):
    check: CheckName
    outcome: Outcome = Field(
        description="`unmeasured` was required, and blocks the release. `unchecked` was not required."
    )
    message: str
    model: str | None = None
    target: str | None = None
    on: str | None = Field(default=None, description="The app build, platform or runner.")
    value: float | None = None
    limit: float | None = None

    @property
    def blocks(self) -> bool:
        return self.outcome in ("failed", "unmeasured")

    @property
    def subject(self) -> str:
        parts = (self.model, self.target and f"({self.target})", self.on and f"on {self.on}")
        return " ".join(filter(None, parts))

    @property
    def title(self) -> str:
        return f"{self.check}: {self.subject}" if self.subject else self.check


class PackageSummary(BaseModel):
    model: str
    version: str
    target: str
    platforms: list[str]
    size_bytes: int
    size_before: int | None
    psnr_db: float | None
    level: str
    # Null in the verdicts of earlier releases.
    headline: str | None = Field(default=None, description="The task's own figure, or else the PSNR.")
    compression: str | None = None
    inputs: str | None = Field(default=None, description="The kind of samples that it was verified on.")


class Kept(BaseModel):
    """A build in the field that stays on an earlier version of a model."""

    build: str
    model: str
    version: str


class Verdict(BaseModel):
    schema_version: Literal[1] = 1
    app: str
    passed: bool
    findings: list[Finding]
    packages: list[PackageSummary] = []
    kept: list[Kept] = []
    warnings: list[str] = []

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]

    @property
    def headline(self) -> str:
        counts = Counter(finding.outcome for finding in self.findings)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        return f"{self.app} {'may ship' if self.passed else 'is blocked'}: {tally}"
