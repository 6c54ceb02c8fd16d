"""A verdict as JUnit, as Markdown, as GitHub's annotations and for a terminal. Text stays text in each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from packhouse.release.verdict import Finding, PackageSummary, Verdict
from packhouse_shared.units import size_text

# Controls, which XML can't hold and terminals obey, and the marks that reorder text.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A pull request's comment holds 65,536 characters.
_MARKDOWN_LIMIT = 60_000
_MOST_LINES = 20
_PACKAGE_COLUMNS = (
    "model",
    "version",
    "target",
    "platforms",
    "compression",
    "size",
    "accuracy",
    "inputs",
    "run by",
)


def showable(text: str) -> str:
    return _UNSHOWABLE.sub("\ufffd", text)


def junit(verdict: Verdict) -> str:
    """A suite for each kind of check. What was waived or not required is skipped, never passed."""
    report = _counted(ElementTree.Element("testsuites", name=showable(verdict.app)), verdict.findings)
    for check in dict.fromkeys(finding.check for finding in verdict.findings):
        findings = [finding for finding in verdict.findings if finding.check == check]
        suite = _counted(ElementTree.SubElement(report, "testsuite", name=check), findings)
        for finding in findings:
            name = finding.title + (" (unchecked)" if finding.outcome == "unchecked" else "")
            case = ElementTree.SubElement(
                suite, "testcase", classname=showable(f"{verdict.app}.{check}"), name=showable(name), time="0"
            )
            text = showable(finding.message)
            if finding.outcome == "passed":
                ElementTree.SubElement(case, "system-out").text = text
            else:
                tag = "failure" if finding.blocks else "skipped"
                summary = " ".join(text.split("\n")[:_MOST_LINES])
                ElementTree.SubElement(case, tag, message=summary, type=finding.outcome).text = text
    if verdict.warnings and len(report):
        ElementTree.SubElement(report[0], "system-out").text = showable("\n".join(verdict.warnings))
    return _xml(report)


def junit_error(message: str) -> str:
    """For a check that reached no verdict, so that an earlier run's report can't stand in for it."""
    counts = {"tests": "1", "failures": "0", "errors": "1", "skipped": "0"}
    report = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(report, "testsuite", counts, name="release")
    case = ElementTree.SubElement(suite, "testcase", classname="release", name="check", time="0")
    ElementTree.SubElement(case, "error", message=showable(message).partition("\n")[0]).text = showable(
        message
    )
    return _xml(report)


def _counted(element: ElementTree.Element, findings: Sequence[Finding]) -> ElementTree.Element:
    failures = sum(finding.blocks for finding in findings)
    skipped = sum(finding.outcome != "passed" for finding in findings) - failures
    element.attrib |= {
        "tests": str(len(findings)),
        "failures": str(failures),
        "errors": "0",
        "skipped": str(skipped),
    }
    return element


def _xml(report: ElementTree.Element) -> str:
    ElementTree.indent(report)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(report, encoding="unicode")}\n'


def _package_row(package: PackageSummary) -> list[str]:
    size = size_text(package.size_bytes)
    if package.size_before and package.size_before != package.size_bytes:
        size += f" ({package.size_bytes / package.size_before - 1:+.1%})"
    psnr = "-" if package.psnr_db is None else f"{package.psnr_db:.1f} dB"
    platforms = ", ".join(package.platforms) or "by delivery"
    figures = [
        package.compression or "-",
        size,
        package.headline or psnr,
        package.inputs or "-",
        package.level,
    ]
    return [package.model, package.version, package.target, platforms, *figures]


def _kept(verdict: Verdict) -> list[str]:
    return [f"build {each.build} keeps {each.model} {each.version}" for each in verdict.kept]


def escape_markdown(text: str) -> str:
    """Character references are text to every renderer. A joiner keeps GitHub from linking or notifying."""
    lines = showable(text).split("\n")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more lines"]
    inert = (re.sub(r"(?i)(?<=@)|(?<=#)|(?<=:)(?=//)|(?<=www)(?=\.)", "\u2060", line[:500]) for line in lines)
    return "<br>".join(
        re.sub(r"[\\`*_\[\]<>|~&!$#]", lambda mark: f"&#{ord(mark[0])};", line) for line in inert
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}"
    yield from (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)


def markdown(verdict: Verdict) -> str:
    def findings(chosen: Iterable[Finding]) -> Iterator[str]:
        rows = ([each.outcome, each.check, each.subject, each.message] for each in chosen)
        return _table(("result", "check", "of", "detail"), rows)

    lines = [f"## Release of {escape_markdown(verdict.headline)}"]
    if urgent := [*verdict.blockers, *(each for each in verdict.findings if each.outcome == "waived")]:
        lines += findings(urgent)
    if notes := [*_kept(verdict), *verdict.warnings]:
        lines += _table(("note",), ([note] for note in notes))
    if verdict.packages:
        lines += _table(_PACKAGE_COLUMNS, map(_package_row, verdict.packages))
    if others := [each for each in verdict.findings if each.outcome in ("passed", "unchecked")]:
        lines += ["\n<details><summary>Other checks</summary>", *findings(others), "\n</details>"]
    text = "\n".join(lines) + "\n"
    if len(text) > _MARKDOWN_LIMIT:
        return text[:_MARKDOWN_LIMIT].rpartition("\n")[0] + "\n\nThe rest is in the JSON and JUnit reports.\n"
    return text


def markdown_error(message: str) -> str:
    return "\n".join(["## The release check reached no verdict", *_table(("cause",), [[message]]), ""])


def annotations(verdict: Verdict, file: str, lines: dict[str, int]) -> Iterator[str]:
    """GitHub's workflow commands. `lines` has the line of each model's entry in the release file."""

    def escaped(text: str, also: str = "") -> str:
        return re.sub(f"[%\n{also}]", lambda mark: f"%{ord(mark[0]):02X}", showable(text))

    for finding in verdict.findings:
        if finding.blocks or finding.outcome == "waived":
            place = f"file={escaped(file, ':,')},line={lines.get(finding.model or '', 1)}"
            level = "error" if finding.blocks else "warning"
            yield f"::{level} {place},title={escaped(finding.title, ':,')}::{escaped(finding.message)}"


def terminal(verdict: Verdict) -> str:
    rows = [list(_PACKAGE_COLUMNS), *map(_package_row, verdict.packages)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] + [""] if verdict.packages else []
    )
    # What blocks comes last, where a CI log is read first. Findings that say the same are said once.
    grouped: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(verdict.findings, key=lambda finding: finding.blocks):
        if finding.outcome != "passed" or "\nwarning: " in finding.message:
            grouped.setdefault((finding.outcome, finding.message), []).append(finding)
    lines += [f"note: {note}" for note in _kept(verdict)] + [f"warning: {each}" for each in verdict.warnings]
    for (outcome, message), findings in grouped.items():
        titles = (f"{outcome.upper() if each.blocks else outcome} {each.title}" for each in findings)
        *others, last = titles
        lines += [*others, f"{last}\n{message}"]
    # The bar keeps a user's line from starting with `::`, which a CI runner takes as a command.
    shown = "\n".join(line.replace("\n", "\n  | ") for line in [*lines, verdict.headline])
    return showable(shown).replace("##[", "## [")
