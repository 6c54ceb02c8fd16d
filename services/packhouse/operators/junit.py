"""Verdicts as a JUnit report: a suite for each app build, a test for each package."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from packhouse.operators.check import Verdict


def _legal(text: str) -> str:
    """XML can't hold control characters, even escaped."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def junit_report(verdicts: Iterable[Verdict]) -> str:
    by_build: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        by_build.setdefault(_legal(verdict.build), []).append(verdict)
    report = ElementTree.Element("testsuites")
    for build, group in by_build.items():
        failures = sum(not verdict.loads for verdict in group)
        suite = ElementTree.SubElement(
            report, "testsuite", name=build, tests=str(len(group)), failures=str(failures), errors="0"
        )
        for verdict in group:
            case = ElementTree.SubElement(suite, "testcase", classname=build, name=_legal(verdict.title))
            if lines := list(map(_legal, verdict.obstacles)):
                ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
            if verdict.notes:
                ElementTree.SubElement(case, "system-out").text = _legal("\n".join(verdict.notes))
    ElementTree.indent(report)
    return ElementTree.tostring(report, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]
