"""Every command that the manual names exists, with its options, and the shell completes them."""

import re

import pytest
import typer

from packhouse.cli import app
from packhouse.client.settings import ClientSettings
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.settings.worker import WorkerSettings
from tests.manual.reading import PAGES, anchor_of, blocks, commands, spans
from tests.manual.shell import Shell

CLI = typer.main.get_command(app)


def unknown_words(text):
    """Of each `packhouse` command in the text. `list|logs` stands for both."""
    for call in re.findall(r"(?:^|[\s($])(?<!generic )(?<!install )packhouse ([^\n)>#]*)", text):
        chosen = [CLI]
        for word in re.findall(r"[^\s\[\]]+", call):
            if word.startswith("--"):
                for command in chosen:
                    options = (name for each in command.params for name in (*each.opts, *each.secondary_opts))
                    if word.partition("=")[0] not in {"--help", *options}:
                        yield word
            elif chosen and hasattr(chosen[0], "commands") and "--" not in call.partition(word)[0]:
                known, names = chosen[0].commands, word.split("|")
                yield from (name for name in names if name not in known)
                chosen = [known[name] for name in names if name in known]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_names_only_real_commands_and_options(page):
    texts = [command for command, _ in commands(page)] + spans(page)
    texts += [line for block in blocks(page, "") for line in block.splitlines() if line.startswith("$ ")]
    assert [(text, word) for text in texts for word in unknown_words(text)] == []


def test_a_wrong_command_or_option_would_be_found():
    text = "X=$(docker exec api packhouse token create --scoop read)\npackhouse builds list|stop"
    assert list(unknown_words(text)) == ["--scoop", "stop"]


def test_the_list_of_commands_is_whole():
    assert set(CLI.commands) <= set(spans("commands.md"))


def test_the_list_of_settings_is_whole():
    classes = (ClientSettings, ServiceSettings, WorkerSettings)
    names = {name.upper() for each in classes for name in each.model_fields}
    # Only tests put another pipeline in.
    assert names - set(spans("settings.md")) == {"PIPELINE"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", PAGES[page].read_text()):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in map(anchor_of, headings)


def test_bash_completes_commands_and_options(tmp_path):
    with Shell(tmp_path) as shell:
        shell.env["HOME"] = str(tmp_path)
        shell.run("packhouse --install-completion")

        def offered(line):
            words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
            function = "$(complete -p packhouse | grep -o '_\\w*')"
            return shell.run(f'. ~/.bashrc; {words}; {function} packhouse; echo "${{COMPREPLY[@]}}"').split()

        assert offered("packhouse bui") == ["build", "builds"]
        assert offered("packhouse release ch") == ["check"]
        assert offered("packhouse build model.yaml --o") == ["--out"]
