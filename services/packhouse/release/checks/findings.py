"""Short ways to word a finding."""

from typing import Any

from packhouse.release.plan import Shipping
from packhouse.release.policy import CheckName
from packhouse.release.verdict import Finding, Outcome


def about(item: Shipping, check: CheckName, outcome: Outcome | bool, message: str, **more: Any) -> Finding:
    return finding(check, outcome, message, model=item.model.name, target=item.package.target, **more)


def finding(check: CheckName, outcome: Outcome | bool, message: str, **more: Any) -> Finding:
    if isinstance(outcome, bool):
        outcome = "passed" if outcome else "failed"
    return Finding(check=check, outcome=outcome, message=message, **more)
