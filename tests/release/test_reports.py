"""Reports as other programs read them, with hostile text in every field that can hold some."""

import json
import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from junitparser import Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from packhouse.release import reports
from packhouse.release.verdict import Finding, Kept, PackageSummary, Verdict
from packhouse.webhooks.bodies import render
from packhouse_shared.webhooks import Message, NewWebhook
from tests.support.cli import packhouse

HOSTILE = [
    "a | b `c` *d* _e_ ~~f~~ \\",
    '<img src=x onerror="alert(1)"> </details> ]]> &amp;',
    "[x](https://example.invalid) ![y](z) www.example.invalid @everyone #1",
    "x\n::set-output name=a::b\n# heading, 100%0A",
]


def verdict_with(text):
    facts = {"platforms": ["ios"], "size_bytes": 2, "size_before": 1, "psnr_db": None, "level": "host"}
    return Verdict(
        app="notes",
        passed=False,
        findings=[
            Finding(check="size", outcome=outcome, message=text, model=text)
            for outcome in ("failed", "unmeasured", "waived", "unchecked", "passed")
        ],
        packages=[PackageSummary(model=text, version=text, target=text, **facts)],
        kept=[Kept(build=text, model=text, version=text)],
        warnings=[text],
    )


@pytest.mark.parametrize("text", [*HOSTILE, "nul \x00 escape \x1b[2J"])
def test_junit(text):
    (suite,) = JUnitXml.fromstring(reports.junit(verdict_with(text)).encode())
    assert (suite.tests, suite.failures, suite.skipped) == (5, 2, 2)
    assert [[type(each) for each in case.result] for case in suite] == [
        [Failure],
        [Failure],
        [Skipped],
        [Skipped],
        [],
    ]
    assert next(iter(suite)).result[0].text == re.sub("[\x00\x1b]", "\ufffd", text)


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attributes):
        if tag == "br":
            self.text += "\n"
        else:
            self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("text", HOSTILE)
def test_markdown(text):
    page = Page(reports.markdown(verdict_with(text)))
    assert page.tags == Page(reports.markdown(verdict_with("plain"))).tags
    assert page.text.replace("\u2060", "").count(text) == 17
    assert not re.search(r"@\w|#\d|://|www\.", page.text)


def test_markdown_fits_a_comment():
    verdict = verdict_with("x" * 400)
    verdict.findings *= 500
    assert len(reports.markdown(verdict)) < 65_536


@pytest.mark.parametrize("text", HOSTILE)
def test_only_our_own_lines_are_commands_to_a_runner(text):
    commands = list(reports.annotations(verdict_with(text), "a,b.yaml", {text: 7}))
    assert [command.split()[0] for command in commands] == ["::error", "::error", "::warning"]
    properties, message = re.fullmatch(r"::error ([^\n:]*)::([^\n]*)", commands[0]).groups()
    assert [unquote(each) for each in properties.split(",")] == [
        "file=a,b.yaml",
        "line=7",
        f"title=size: {text}",
    ]
    assert unquote(message) == text
    shown = reports.terminal(verdict_with(f"\x1b{text}"))
    assert "\x1b" not in shown and not re.search(r"^\s*::", shown, re.MULTILINE)


def test_bad_input_replaces_an_earlier_report(project):
    junit = project.folder / "report.xml"
    junit.write_text(reports.junit(verdict_with("earlier")))
    file = project.release({"name": "sentiment", "channel": "staging"})
    result = packhouse("release", "check", file, "--junit", junit, expect=2)
    assert "release.yaml:3: models[0]: sentiment is in a server's registry" in result.stderr
    (suite,) = JUnitXml.fromfile(str(junit))
    assert (suite.tests, suite.errors) == (1, 1)


def test_text_cannot_mention_a_slack_channel():
    message = Message(
        type="release.blocked", timestamp=0, data={"summary": "s", "blockers": ["<!channel> &"]}
    )
    body, _ = render(NewWebhook(url="https://receiver.invalid/", kind="slack"), message)
    assert json.loads(body)["text"] == "release.blocked: s\n&lt;!channel&gt; &amp;"
