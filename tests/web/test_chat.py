"""The page in a real browser, against an API that echoes the question and fails on request."""

import httpx
from playwright.sync_api import expect

from tests.server.harness import wait_for


def sent(script):
    return [(message["role"], message["content"]) for message in script.requests[-1]["messages"]]


def test_example_second_turn_retry_edit_and_new_chat(script, visit):
    me = visit(script.url, permissions=["clipboard-read", "clipboard-write"]).ready()
    me.press("example", 0)
    first = "Türkiye'nin başkenti neresidir?"
    expect(me.answers).to_have_text([first])
    me.idle()
    assert script.requests[-1]["temperature"] == 0.35  # the model's own default

    me.set("top_k", 7)
    me.page.locator("#system textarea").fill("Kısa yaz.")
    second = "  Ya **İzmir** <b>?"
    me.ask(second)
    history = [("system", "Kısa yaz."), ("user", first), ("assistant", first), ("user", second)]
    assert sent(script) == history
    assert script.requests[-1]["top_k"] == 7
    expect(me.box).to_be_empty()
    me.press("copy")
    assert me.page.evaluate("navigator.clipboard.readText()") == second

    me.box.fill("yarım kalan")
    me.press("retry")
    wait_for(lambda: len(script.requests) == 3)
    me.idle()
    assert sent(script) == history
    expect(me.box).to_have_value("yarım kalan")

    me.press("edit", 0)
    expect(me.page.locator(".editing textarea")).to_have_value(first)
    me.page.locator(".editing textarea").fill("Başka soru")
    me.page.keyboard.press("Enter")
    expect(me.answers).to_have_text(["Başka soru"])
    me.idle()
    assert sent(script)[1:] == [("user", "Başka soru")]

    me.press("clear")
    expect(me.page.locator(".welcome")).to_be_visible()
    me.ask("Baştan")
    assert sent(script)[1:] == [("user", "Baştan")]
    assert me.faults == []


def test_what_users_and_models_write_stays_text(script, visit):
    me = visit(script.url).ready()
    elsewhere = script.url.replace("127.0.0.1", "localhost")
    lines = [
        "<script>window.ran = 1</script>",
        f'<img src="{elsewhere}/a.png" onerror="window.ran = 1">',
        f"![resim]({elsewhere}/b.png) [bağ](javascript:window.ran=1)",
        "</div></textarea><style>body { display: none }</style> &amp;",
        "${window.ran = 1} {{value}} $$x$$",
    ]
    text = "\n".join(lines)
    assert me.ask(text) == text
    assert me.questions.inner_text() == text
    me.ask("**kalın**\n\n- bir\n\n```\n<a> && b\n```")
    expect(me.answers.last.locator("strong, li, pre")).to_have_text(["kalın", "bir", "<a> && b"])
    assert me.page.evaluate("window.ran") is None
    assert me.page.locator("#messages :is(img, a, script, style), #header i").count() == 0
    assert [url for url in me.requests if not url.startswith((f"{script.url}/", "data:"))] == []
    assert me.faults == []


def test_stop_and_leaving_both_hang_up_on_the_api(script, visit):
    script.endless = True
    me = visit(script.url).ready()
    me.send("Say")
    expect(me.answers).to_contain_text("Say ve ve")
    me.send("Araya giren")  # ignored while an answer is being written
    me.stop.click()
    me.idle()
    wait_for(lambda: script.streams == 0)
    assert len(script.requests) == 1
    expect(me.notice).to_have_count(0)
    kept = me.answers.inner_text()

    me.box.press("Enter")
    expect(me.answers.nth(1)).to_contain_text("Araya giren ve")
    assert sent(script) == [("user", "Say"), ("assistant", kept), ("user", "Araya giren")]
    me.page.close()
    wait_for(lambda: script.streams == 0)


def test_a_visitor_who_comes_early_loses_nothing(script, visit):
    script.status, script.refusal = "loading", 503
    me = visit(script.url, locale="de-DE")
    expect(me.page.locator(".status")).to_have_text("The model is loading…")
    me.send("Hello")
    expect(me.notice).to_contain_text("not ready yet")
    expect(me.box).to_have_value("Hello")
    expect(me.questions).to_have_count(0)

    script.status, script.refusal = "ready", 400
    me.ready()
    expect(me.page.locator(".temperature input[type=number]:visible")).to_have_value("0.35")
    me.box.press("Enter")
    expect(me.notice).to_have_text("<b>No.</b>")
    me.idle()

    script.refusal, script.breaks = None, True
    assert me.ask("Half an answer") == "Half an answer"
    expect(me.notice).to_have_text("The device is gone.")


def test_the_conversation_outlives_a_refusal_and_a_broken_connection(script, visit):
    me = visit(script.url).ready()
    me.ask("Bir")
    me.page.route("**/queue/join*", lambda route: route.fulfill(status=413, json={}), times=1)
    me.send("Destan")
    expect(me.notice).to_contain_text("çok uzun")
    expect(me.box).to_have_value("Destan")
    me.idle()

    me.page.route("**/queue/join*", lambda route: route.abort(), times=1)
    with me.page.expect_event("load"):
        me.send("Orada mısın?")
    expect(me.ready().answers).to_have_text(["Bir"])
    me.ask("İki")
    assert sent(script) == [("user", "Bir"), ("assistant", "Bir"), ("user", "İki")]


def test_a_base_model_on_a_phone_in_both_languages(script, visit):
    script.chat = False
    me = visit(script.url, width=360).ready()
    expect(me.page.locator("#prompt")).to_be_visible()
    me.tab("Sohbet")
    expect(me.notice).to_contain_text("temel model")
    me.tab("Hakkında")
    expect(me.page.locator("#about")).to_contain_text("1.279.887.360")
    assert me.page.evaluate("[document.documentElement.lang, document.documentElement.scrollWidth]") == ["tr", 360]

    me.page.get_by_role("link", name="English").click()
    me.ready().tab("About")
    expect(me.page.locator("#about")).to_contain_text("1,279,887,360")
    expect(me.page.locator("#about")).to_contain_text("no safety training")


def test_fifty_visitors_are_answered_at_once(script):
    """Gradio's defaults would run one, and its thread limit forty."""
    script.endless = True
    with httpx.Client(base_url=script.url, trust_env=False) as client:
        turn = next(each for each in client.get("/config").json()["dependencies"] if each["types"]["generator"])
        data = ["Say", [], "", 0.7, 512, 40, 1, 0, 1, 0]
        sessions = [{"fn_index": turn["id"], "session_hash": f"visitor{n}"} for n in range(50)]
        for session in sessions:
            session |= client.post("/gradio_api/queue/join", json=session | {"data": data}).json()
        wait_for(lambda: script.streams == 50)
        for session in sessions:
            client.post("/gradio_api/cancel", json=session)
    wait_for(lambda: script.streams == 0)
