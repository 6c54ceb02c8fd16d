"""Reports whether app builds can load packages, for `ops check` and `apps check`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packhouse.cli.output import print_json
from packhouse.operators.check import Verdict
from packhouse_shared.errors import PackhouseError


@contextmanager
def reporting_errors(junit: Path | None) -> Iterator[None]:
    """So that an earlier run's report can't stand in for a check that reached no verdict."""
    try:
        yield
    except PackhouseError as error:
        if junit:
            from packhouse.release.reports import junit_error
            from packhouse_shared.operators.writing import write_if_changed

            write_if_changed(junit, junit_error(str(error)))
        raise


def report(verdicts: list[Verdict], junit: Path | None, as_json: bool) -> bool:
    """Says whether every package loads."""
    passed = all(verdict.loads for verdict in verdicts)
    if junit:
        from packhouse.operators.junit import junit_report
        from packhouse_shared.operators.writing import write_if_changed

        write_if_changed(junit, junit_report(verdicts))
    if as_json:
        print_json({"passed": passed, "verdicts": verdicts})
    else:
        for verdict in verdicts:
            answer = (
                "does NOT load" if verdict.missing else "loads" if verdict.loads else "is NOT KNOWN to load"
            )
            print(f"{verdict.title} {answer} in {verdict.build}")
            for line in (*verdict.obstacles, *verdict.notes):
                print(f"  {line}")
    return passed
