"""Reports whether app builds can load packages, for `ops check` and `apps check`."""

from pathlib import Path

from packhouse.cli.output import print_json
from packhouse_shared.operators.check import Verdict


def report(verdicts: list[Verdict], junit: Path | None, as_json: bool) -> bool:
    """Says whether every package loads."""
    passed = all(verdict.loads for verdict in verdicts)
    if junit:
        from packhouse_shared.operators.junit import junit_report
        from packhouse_shared.operators.writing import write_if_changed

        write_if_changed(junit, junit_report(verdicts))
    if as_json:
        print_json({"passed": passed, "verdicts": verdicts})
    else:
        for verdict in verdicts:
            print(f"{verdict.title} {'loads in' if verdict.loads else 'does NOT load in'} {verdict.build}")
            for line in (*(f"missing {item}" for item in verdict.missing), *verdict.notes):
                print(f"  {line}")
    return passed
