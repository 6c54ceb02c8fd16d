import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import IS_ROOT, find

_PATIENCE_MS = 120_000
_OFFLINE = ("disable-gpu", "disable-quic", "no-first-run", "disable-background-networking")
_OFFLINE += ("disable-component-update", "disable-sync")


@pytest.fixture(scope="module")
def browser():
    """For one module only, as Playwright holds this thread's event loop while it runs."""
    program = find("chromium")
    assert program, "there is no chromium; `python -m tests.support.servers install` fetches it"
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=[f"--{flag}" for flag in _OFFLINE],
            chromium_sandbox=not IS_ROOT,
            timeout=_PATIENCE_MS,
        )


@pytest.fixture
def complaints():
    """What the browser's console and dialogs said. A test that expects some must clear them."""
    heard = []
    yield heard
    assert heard == []


@pytest.fixture
def tab(browser, complaints):
    with browser.new_context() as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        yield page
