"""One person at the demo."""

import json

from playwright.sync_api import expect

PATIENCE = 90_000  # milliseconds: a cold page on a busy machine is slow
expect.set_options(timeout=PATIENCE)

DESKTOP = {"locale": "tr-TR", "viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"}
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


class Visitor:
    def __init__(self, context, url):
        self.page = page = context.new_page()
        page.set_default_timeout(PATIENCE)
        self.requests, self.crashes, self.console_errors = [], [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.crashes.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.console_errors.append(message.text))
        self.open_tab = page.locator("[role=tabpanel]:visible")
        self.box = self.open_tab.locator(".box textarea")
        self.stop = self.open_tab.locator(".stop")
        self.questions = self.open_tab.locator(".question .text")
        self.answers = self.open_tab.locator(".answer .text")
        self.notice = self.open_tab.locator(".notice")
        self.tokens = page.locator(".token")
        self.card = page.locator(".card")
        self.chats = page.locator("[data-action=open]")
        self.status = page.locator(".status")
        self.system = page.locator("#system textarea")
        page.goto(url)

    def ready(self):
        expect(self.page.locator("[data-status=ready]")).to_be_visible()
        return self

    def look_again(self):
        """Coming back to the window makes the page ask for the server's status."""
        with self.page.expect_response("**/status") as reply:
            self.page.evaluate("dispatchEvent(new Event('focus'))")
        reply.value.finished()
        return self

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        self.send(text)
        self.idle()

    def idle(self):
        expect(self.open_tab.locator(".send")).to_be_enabled()

    def press(self, action, index=-1):
        self.page.locator(f"[data-action={action}]:visible").nth(index).click()

    def export(self, action):
        """The rows of the file that a button downloads."""
        with self.page.expect_download() as download:
            self.press(action)
        self.download = download.value.path()
        return [json.loads(line) for line in self.download.read_bytes().splitlines()]

    def number(self, name):
        return self.page.locator(f"#{name} input[type=number]")

    def set(self, name, value):
        self.number(name).fill(str(value))

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        expect(self.page.get_by_role("tab", name=name)).to_have_attribute("aria-selected", "true")
