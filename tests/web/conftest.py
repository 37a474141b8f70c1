import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.web.scripted import scripted_demo
from tests.web.visitor import Visitor

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: while Playwright is open, no other test in the process can run an event loop.
@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser):
    contexts = []

    def visit(url, locale="tr-TR", width=1200, **options):
        contexts.append(browser.new_context(locale=locale, viewport={"width": width, "height": 800}, **options))
        visitor = Visitor(contexts[-1])
        visitor.page.goto(url)
        return visitor

    yield visit
    for context in contexts:
        context.close()


@pytest.fixture(scope="module")
def _script():
    with scripted_demo() as script:
        yield script


@pytest.fixture
def script(_script):
    _script.reset()
    return _script
