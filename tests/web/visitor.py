"""One person at the demo."""

from playwright.sync_api import expect

PATIENCE = 90_000  # milliseconds: a cold page on a busy machine is slow
expect.set_options(timeout=PATIENCE)


class Visitor:
    def __init__(self, context):
        self.page = page = context.new_page()
        page.set_default_timeout(PATIENCE)
        self.requests, self.faults = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        self.box = page.locator("#question textarea")
        self.stop = page.locator("#question .stop-button")
        self.questions = page.locator(".user .text")
        self.answers = page.locator(".assistant .text")
        self.notice = page.locator("#chat-notice .notice")

    def ready(self):
        expect(self.page.locator(".status.ready")).to_be_visible()
        return self

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        """Returns the whole answer."""
        count = self.answers.count()
        self.send(text)
        expect(self.answers).to_have_count(count + 1)
        self.idle()
        return self.answers.last.inner_text()

    def idle(self):
        expect(self.page.locator("#question .submit-button")).to_be_visible()

    def press(self, action, message=-1):
        self.page.locator(f"[data-action={action}]:visible").nth(message).click()

    def set(self, name, value):
        self.page.locator(f".{name} input[type=number]:visible").fill(str(value))

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
