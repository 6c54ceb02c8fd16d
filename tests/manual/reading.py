"""Finds the code in the README and docs/."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

# A command that matches is not run, for this reason. Any other is.
NOT_RUN = {
    r"\b(docker|helm|kubectl)\b|make-secrets": "needs a container engine; tests/deploy covers the files",
    r"^sudo |launchctl|~/Library": "changes the machine's own services",
    r"^make (demo|test)": "is what runs these tests; test_examples.py builds the demo's config",
    r"^pip install|-m venv|/activate$": "takes minutes; test_installed.py installs the wheel alone",
    r"-m benchmarks\.|benchmarks/\w+\.py": "measures speed",
}


@cache
def sections(page):
    """Its tokens under `page#anchor` for each second-level heading, and under `page#` for its opening."""
    tokens = MarkdownIt("commonmark").enable("table").parse(PAGES[page].read_text())
    found, name = {}, f"{page}#"
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "heading_open" and token.tag == "h2":
            name = f"{page}#{anchor_of(following.content)}"
        found.setdefault(name, []).append(token)
    return found


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _tokens(page):
    """Of a whole page, or of one of its sections."""
    parts = sections(page.partition("#")[0])
    return parts[page] if "#" in page else [token for part in parts.values() for token in part]


def blocks(page, language):
    return [token.content for token in _tokens(page) if token.type == "fence" and token.info == language]


def spans(page):
    inline = (child for token in _tokens(page) for child in token.children or ())
    return [each.content for each in inline if each.type == "code_inline"]


def _is_whole(text):
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        return False
    return words.count("do") == words.count("done")


def commands(page):
    """Each with the reason for not running it, or None. One that needs a container takes its block along."""
    found = []
    for block in blocks(page, "sh"):
        text, own = "", []
        for line in block.replace("\\\n", "").splitlines():
            text += re.sub(r"(^|\s+)# .*", "", line) + "\n"
            if _is_whole(text):
                own += filter(None, [text.strip()])
                text = ""
        assert not text, f"{page}: unfinished command {text}"
        containers = next(iter(NOT_RUN))
        for command in own:
            reasons = (
                reason
                for rule, reason in NOT_RUN.items()
                if re.search(rule, block if rule == containers else command)
            )
            found.append((command, next(reasons, None)))
    return found


def runnable(page):
    return [command for command, reason in commands(page) if not reason]
