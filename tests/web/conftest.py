import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.web.scripted import scripted_demo
from tests.web.visitor import DESKTOP, Visitor

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: while Playwright is open, no other test in the process can run an event loop.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser):
    visitors = []

    def visit(url, **options):
        visitors.append(Visitor(browser.new_context(**DESKTOP | options), url))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.page.context.close()
    assert [visitor.crashes for visitor in visitors] == [[]] * len(visitors)


@pytest.fixture(scope="session")
def _script():
    with scripted_demo() as script:
        yield script


@pytest.fixture
def script(_script):
    _script.reset()
    return _script


@pytest.fixture(scope="module")
def _regular(browser, _script):
    _script.reset()
    context = browser.new_context(**DESKTOP, permissions=["clipboard-read", "clipboard-write"])
    yield Visitor(context, _script.url).ready()
    context.close()


@pytest.fixture
def me(_regular, script):
    """A visitor at a new chat with default settings. Loading Gradio takes seconds, so tests share this page."""
    _regular.look_again().tab("Sohbet")
    _regular.press("new")
    _regular.box.fill("")
    _regular.system.fill("")
    _regular.page.locator("#reset").click()
    yield _regular
    assert _regular.crashes == []
