"""The page in a real browser, against an API that echoes the question and fails on request."""

import random

import pytest
from playwright.sync_api import expect

from tests.server.harness import wait_for
from tests.web.scripted import card
from tests.web.visitor import PHONE

TUNED = [card("taban"), card("vektör", "embedding"), card("ad", alias_of="taban"), card("destek", parent="taban")]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


# Chat


def test_example_second_turn_retry_and_edit(script, me):
    me.press("example", 0)
    me.idle()
    first = "Türkiye'nin başkenti neresidir?"
    expect(me.answers).to_have_text([first])
    expect(me.box).to_be_focused()
    expect(me.open_tab.locator("[aria-live]")).to_have_text(first)

    me.system.fill("Kısa yaz.")
    second = "  Ya **İzmir** <b>?"
    me.ask(second)
    history = [("system", "Kısa yaz."), ("user", first), ("assistant", first), ("user", second)]
    assert script.sent() == history
    me.press("copy")
    assert me.page.evaluate("navigator.clipboard.readText()") == second

    listed = me.chats.count()
    me.box.fill("yarım kalan")
    me.press("retry")
    me.idle()
    assert (len(script.requests), script.sent(), me.chats.count()) == (3, history, listed)
    expect(me.box).to_have_value("yarım kalan")
    expect(me.box).to_be_focused()

    me.press("edit", 0)
    me.page.locator(".editing textarea").fill("Başka soru")
    me.page.keyboard.press("Enter")
    me.idle()
    expect(me.answers).to_have_text(["Başka soru"])
    assert script.sent()[1:] == [("user", "Başka soru")]
    me.chats.filter(has_text=f"{first} (önceki)").click()
    expect(me.questions).to_have_text([first, second])


def test_an_answer_reads_exactly_as_the_api_gave_it(script, me):
    bits = ["19. yüzyıl", "2*3*4", "2**3**4", "**kalın**", "__init__", "# ", "- 5", "> 3", "`", "```", "\\*", "~~a~~"]
    bits += ["\n", "\n", "\n\n", "    ", " ", "| a | b |", "---", "&amp;", "\u2028", "\x85", "🦜", "${1}", "{{x}}"]
    generator = random.Random(0)
    texts = ["19. yüzyıl\n20. yüzyıl\n2*3*4"] + ["a" + "".join(generator.choices(bits, k=120)) for _ in range(4)]
    for text in texts:
        me.ask(text)
    assert me.answers.all_inner_texts() == me.questions.all_inner_texts() == texts

    me.ask("**kalın** 2**3**4\n```\n<a> && b\n```")
    expect(me.answers.last.locator("strong, code")).to_have_text(["**kalın**", "``` <a> && b ```"])


def test_what_users_and_models_write_stays_text(script, me):
    text = f"""<script>window.ran = 1</script> <img src="{script.url}/a.png" onerror="window.ran = 1">
![resim]({script.url}/b.png) [bağ](javascript:window.ran=1) </div></textarea><style>body {{ display: none }}</style>"""
    script.reasoning = text
    me.ask(text)
    assert me.answers.inner_text() == text
    reasoning = me.page.locator(".reasoning div")
    expect(reasoning).to_be_hidden()
    me.page.get_by_text("Akıl yürütme").click()
    assert reasoning.inner_text() == text
    assert me.page.evaluate("window.ran") is None
    assert me.page.locator("#chat :is(img, a, script, style), #header i, #about i").count() == 0
    assert [url for url in me.requests if not url.startswith((f"{script.url}/", "data:", "blob:"))] == []

    me.ask("Sonra")
    assert script.sent()[1] == ("assistant", text)


def test_stop_keeps_what_was_shown_and_spares_the_next_question(script, me):
    script.endless = True
    me.box.fill("Say")
    me.page.keyboard.type("\nAraya giren\n")  # with no pause after Enter; the second Enter comes while it answers
    expect(me.answers).to_contain_text("Say ve ve")
    expect(me.box).to_have_value("Araya giren")
    me.stop.click()
    me.page.keyboard.press("Enter")
    expect(me.answers.nth(1)).to_contain_text("Araya giren ve ve")
    assert script.sent() == [("user", "Say"), ("assistant", me.answers.first.inner_text()), ("user", "Araya giren")]
    assert (len(script.requests), script.streams) == (2, 1)
    expect(me.page.locator(".unfinished")).to_have_count(1)
    expect(me.notice).to_be_empty()
    me.press("new")
    wait_for(lambda: script.streams == 0)


def test_a_question_stopped_before_its_answer_comes_back(script, me):
    script.held = True
    me.send("Bekleyen")
    wait_for(lambda: script.streams == 1)
    me.box.fill("sonraki")
    me.stop.click()
    expect(me.box).to_have_value("Bekleyen\nsonraki")
    expect(me.questions).to_have_count(0)
    wait_for(lambda: script.streams == 0)


@pytest.mark.parametrize(
    ("fault", "said"), [(400, "yanıt veremedi (hata 400)"), (503, "hazır değil"), ("down", "bağlantı koptu")]
)
def test_a_refused_question_retry_or_edit_loses_nothing(script, me, fault, said):
    me.ask("Bir")
    me.ask("İki")
    if fault == "down":
        me.page.context.set_offline(True)
    else:
        script.refusal = fault
    me.ask("Üç")
    expect(me.notice).to_contain_text(said)
    expect(me.box).to_have_value("Üç")
    me.press("retry")
    me.idle()
    me.press("edit", 0)
    me.page.locator(".editing textarea").fill("Birinci")
    me.page.keyboard.press("Enter")
    me.idle()
    expect(me.notice).to_contain_text(said)
    expect(me.answers).to_have_text(["Bir", "İki"])
    expect(me.page.locator(".editing textarea")).to_have_value("Birinci")
    me.page.context.set_offline(False)


def test_a_retry_that_breaks_keeps_both_answers(script, me):
    me.ask("Kopan")
    script.breaks, script.endings = True, {"<i>echo</i>": " yarım"}
    me.press("retry")
    expect(me.notice).to_contain_text("hata 500")
    expect(me.answers).to_have_text(["Kopan yarım"])
    me.chats.filter(has_text="Kopan (önceki)").click()
    expect(me.answers).to_have_text(["Kopan"])


def test_chats_are_listed_renamed_deleted_and_exported(script, me):
    me.system.fill("Kısa yaz.")
    me.ask("Elma")
    me.ask('"Armut"\nve ayva')
    me.press("rename")
    me.page.keyboard.type("Meyve <b>\n")
    me.press("new")
    me.system.fill("")
    me.ask("Pırasa")
    assert me.chats.all_inner_texts()[:2] == ["Pırasa", "Meyve <b>"]

    fruit = [user("Elma"), assistant("Elma"), user('"Armut"\nve ayva'), assistant('"Armut"\nve ayva')]
    rows = [{"messages": [{"role": "system", "content": "Kısa yaz."}, *fruit]}]
    rows.append({"messages": [user("Pırasa"), assistant("Pırasa")]})
    assert me.export("exportAll")[-2:] == rows
    me.press("delete")
    expect(me.chats.first).to_have_text("Meyve <b>")
    assert rows[1] not in me.export("exportAll")
    me.press("undo")
    expect(me.answers).to_have_text(["Pırasa"])
    me.chats.nth(1).click()
    assert me.export("export") == rows[:1]


def test_a_full_storage_is_told_and_the_chat_can_still_be_exported(script, me):
    me.page.evaluate("""() => {
        for (let size = 2 ** 23, n = 0; size >= 1; n++) {
            try { localStorage.setItem(`filler${n}`, "x".repeat(size)); } catch { size /= 2; }
        }
    }""")
    me.ask("Sığmayan")
    expect(me.page.locator(".storage")).to_contain_text("deposu dolu")
    assert me.export("export") == [{"messages": [user("Sığmayan"), assistant("Sığmayan")]}]
    me.page.evaluate("Object.keys(localStorage).forEach(key => key.startsWith('filler') && delete localStorage[key])")
    me.ask("Sığan")
    expect(me.page.locator(".storage")).to_be_empty()


# Settings


def test_only_what_the_visitor_set_is_sent_and_a_comma_is_a_decimal_mark(script, me):
    expect(me.number("temperature")).to_have_value("0.35")
    me.ask("Bir")
    assert not {"temperature", "top_k", "top_p"} & set(script.requests[-1])

    for name, typed in {"temperature": "0,2", "max_tokens": "1.024", "top_k": "900", "top_p": "0.5"}.items():
        me.number(name).select_text()
        me.page.keyboard.type(typed)
    me.number("min_p").select_text()
    me.page.keyboard.insert_text("0,05")
    me.number("top_p").fill("")
    me.ask("İki")
    wanted = {"temperature": 0.2, "max_tokens": 1024, "top_k": 200, "min_p": 0.05, "top_p": None}
    assert {name: script.requests[-1].get(name) for name in wanted} == wanted
    expect(me.number("top_k")).to_have_value("200")
    expect(me.number("top_p")).to_have_value("1")
    expect(me.page.get_by_role("slider", name="Sıcaklık", exact=True)).to_have_value("0.2")


# Completion


def complete(me, tokens, prompt="Bir varmış"):
    me.tab("Tamamlama")
    me.set("max_tokens", tokens)
    me.ask(prompt)


def test_an_alternative_continues_the_text_and_the_end_token_ends_it(script, me):
    complete(me, 3)
    expect(me.tokens).to_have_text(["Bir", " varmış", " söz0", " söz1", " söz2"])
    me.tokens.nth(3).click()
    expect(me.card.get_by_role("button")).to_have_text(["·söz1%50,0", "·başka%25,0", "</s>metni bitirir%12,5"])
    me.card.get_by_text("başka").click()
    expect(me.box).to_have_value("Bir varmış söz0 başka")
    expect(me.tokens).to_have_count(7)
    me.idle()

    me.tokens.nth(2).click()
    me.card.get_by_text("</s>").click()
    expect(me.box).to_have_value("Bir varmış")
    expect(me.tokens).to_have_count(3)
    assert len(script.requests) == 2
    me.press("undo")
    expect(me.box).to_have_value("Bir varmış söz0 başka")

    me.page.context.set_offline(True)
    me.ask("Yeni")
    me.page.context.set_offline(False)
    expect(me.notice).to_contain_text("bağlantı koptu")
    expect(me.tokens).to_have_count(7)


def test_the_card_of_a_lines_first_word_can_be_reached(script, me):
    complete(me, 40)
    index, word = me.tokens.evaluate_all("""tokens => {
        const index = tokens.findIndex(token => token.getClientRects().length > 1);
        return [index, tokens[index].getClientRects()[1].toJSON()];
    }""")
    me.page.mouse.move(word["x"] + 15, word["y"] + 10)
    expect(me.card.locator("b")).to_contain_text(f"söz{index - 2}")
    choice = me.card.get_by_text("başka").bounding_box()
    me.page.mouse.move(choice["x"] + 5, choice["y"] + 5, steps=10)
    me.page.mouse.down()
    me.page.mouse.up()
    expect(me.box).to_have_value("Bir varmış" + "".join(f" söz{n}" for n in range(index - 2)) + " başka")
    me.idle()


def test_the_keyboard_takes_one_stop_for_the_whole_text(script, me):
    complete(me, 20)
    assert me.page.locator(".sheet").evaluate("e => [...e.querySelectorAll('*')].filter(x => !x.tabIndex).length") == 1
    me.tokens.first.focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft", "ArrowDown", "ArrowDown", "Enter"):
        me.page.keyboard.press(key)
    expect(me.box).to_have_value("Bir varmış başka")
    expect(me.box).to_be_focused()
    me.idle()


def test_each_token_of_a_full_context_is_drawn_once(script, me):
    complete(me, 1)
    me.page.evaluate("""() => {
        window.drawn = 0;
        const count = changes => changes.forEach(change => drawn += change.addedNodes.length);
        new MutationObserver(count).observe(document.querySelector(".scored"), {childList: true, subtree: true});
    }""")
    complete(me, 2046)
    assert me.page.evaluate("[drawn, document.querySelectorAll('.scored *').length]") == [2048, 2048]
    complete(me, 1)


# Several models


def test_the_picker_decides_who_answers_and_what_about_says(script, me):
    script.models = [*TUNED, card("ham", "base", weight_bytes=3e6, defaults={"temperature": 1.5})]
    picker = me.look_again().page.get_by_label("Model", exact=True)
    expect(picker.locator("option")).to_have_text(["taban", "destek (taban üzerinde adaptör)", "ham"])
    picker.select_option("destek")
    me.ask("Kim?")
    assert script.requests[-1]["model"] == "destek"

    picker.select_option("ham")
    expect(me.page.get_by_role("tab", name="Sohbet")).to_be_disabled()
    expect(me.page.locator("#base-model")).to_contain_text("temel model")
    expect(me.page.locator("#completion textarea")).to_be_visible()
    expect(me.number("temperature")).to_have_value("1.5")
    me.tab("Hakkında")
    for text in ("ham akıcı", "1.279.887.360", "3,0 MB", "POST /v1/completions", "Sohbet etmez"):
        expect(me.open_tab).to_contain_text(text)
    picker.select_option("taban")


def test_two_answers_are_compared_and_the_marked_pairs_exported(script, me):
    script.models, script.endings = TUNED, {"taban": " Bilmem.", "destek": " Yolda."}
    me.look_again().tab("Karşılaştır")
    me.system.fill("Kısa yaz.")
    me.ask("Kargom?")
    expect(me.answers).to_have_text(["Kargom? Bilmem.", "Kargom? Yolda."])
    me.press("better", 0)
    me.press("better", 1)
    me.ask("İşaretsiz")

    script.breaks = True
    me.ask("Kopan")
    expect(me.notice).to_contain_text("taban: Sunucu yanıt veremedi")
    script.breaks, script.endings = False, {}
    me.ask("Aynı")
    expect(me.notice).to_have_text("İki yanıt da aynı.")
    script.refusal = 429
    me.ask("Geri gelen")
    expect(me.box).to_have_value("Geri gelen")
    expect(me.questions).to_have_text(["Kargom?", "İşaretsiz", "Kopan", "Aynı"])
    expect(me.page.locator("[data-action=better]:visible")).to_have_count(4)

    me.press("delete", 0)
    expect(me.page.locator("#compare [data-action=export]")).to_be_disabled()
    me.press("undo")
    prompt = [{"role": "system", "content": "Kısa yaz."}, user("Kargom?")]
    pair = {"prompt": prompt, "chosen": [assistant("Kargom? Yolda.")], "rejected": [assistant("Kargom? Bilmem.")]}
    assert me.export("export") == [pair]


# The page as a whole


def test_everything_outlasts_loading_an_outage_and_a_reload(script, visit):
    script.health = {"status": "loading", "download": {"done": 12e6, "total": 2600e6}}
    me = visit(script.url, locale="de-DE")
    expect(me.status).to_have_text("The model is downloading: 12 of 2,600 MB")
    me.set("top_p", 0.5)
    me.set("temperature", 0.7)
    me.system.fill("Be brief.")
    script.reset()
    me.ready().ask("One")
    assert (script.requests[-1]["temperature"], script.requests[-1]["top_p"]) == (0.7, 0.5)
    script.refusal = 400
    me.ask("Refused")
    expect(me.notice).to_contain_text("<b>No.</b>")
    script.refusal = None

    me.page.evaluate("window.sameLoad = true")
    me.page.context.set_offline(True)
    me.box.press("Enter")
    expect(me.status).to_contain_text("cannot be reached")
    me.tab("Completion")
    me.page.context.set_offline(False)
    me.ready().set("max_tokens", 2)
    me.ask("Once")
    assert me.page.evaluate("window.sameLoad")

    me.tab("Chat")
    me.press("edit")
    me.page.keyboard.type("!")
    script.endless = True
    me.send("Two")
    expect(me.answers.last).to_contain_text("Two ve")
    me.box.fill("a draft")
    me.page.reload()
    expect(me.ready().box).to_have_value("a draft")
    expect(me.answers.last).to_contain_text("Two ve")
    expect(me.page.locator(".editing textarea")).to_have_value("One!")
    expect(me.system).to_have_value("Be brief.")
    expect(me.number("temperature")).to_have_value("0.7")
    expect(me.number("top_p")).to_have_value("0.5")
    me.tab("Completion")
    expect(me.tokens).to_have_text(["Once", " söz0", " söz1"])
    wait_for(lambda: script.streams == 0)


def test_a_failed_load_says_so_also_once_the_server_has_gone(script, me):
    script.health = {"status": "failed", "error": "No <b>such</b> model."}
    expect(me.look_again().status).to_contain_text("çalıştırılamadı")
    expect(me.status.locator("code")).to_have_text("No <b>such</b> model.")
    script.health = {"status": "loading"}
    expect(me.look_again().status).to_have_text("Model yükleniyor…")
    me.page.context.set_offline(True)
    expect(me.status).to_contain_text("model yüklenemeden durdu")
    me.page.context.set_offline(False)


def test_two_tabs_keep_each_others_chats_and_have_their_own_cache_scopes(script, me):
    me.ask("Ortak")
    other = type(me)(me.page.context, script.url).ready()
    expect(other.answers).to_have_text(["Ortak"])
    script.held = True
    me.send("Soldan")
    other.send("Sağdan")
    wait_for(lambda: script.streams == 2)
    script.held = False
    other.idle()
    me.idle()
    other.page.close()
    lasts = {row["messages"][-1]["content"] for row in me.export("exportAll")[-2:]}
    assert lasts == {"Soldan", "Sağdan"}
    salts = {request["messages"][-1]["content"]: request["cache_salt"] for request in script.requests}
    assert salts["Ortak"] == salts["Soldan"] != salts["Sağdan"]


def test_passing_the_tabs_by_keyboard_opens_none(script, me):
    me.page.get_by_role("tab", name="Hakkında").focus()
    me.set("top_k", 5)
    script.models = TUNED
    expect(me.look_again().page.get_by_role("tab", name="Karşılaştır")).to_be_visible()
    me.ask("Hâlâ burada")
    expect(me.page.locator("#chat .answer .text")).to_have_text("Hâlâ burada")


def test_on_a_phone_the_box_and_the_card_are_on_the_screen(script, visit):
    script.models = [card("mini", demonstration=True), card("uzun-" * 20, parent="mini")]
    me = visit(script.url, **PHONE).ready()
    expect(me.page.locator("#demonstration")).to_be_visible()
    expect(me.box).to_be_in_viewport(ratio=1)
    for tab in ("Karşılaştır", "Sohbet"):
        me.tab(tab)
        me.ask("uzun" * 300)
        me.page.evaluate("scrollTo(0, 0)")
        expect(me.box).to_be_in_viewport(ratio=1)
        assert me.page.evaluate("[document.documentElement.lang, document.documentElement.scrollWidth]") == ["tr", 360]
    me.press("new")
    me.press("list")
    me.chats.tap()
    expect(me.answers).to_be_visible()

    complete(me, 12)
    me.tokens.nth(5).tap()
    expect(me.card).to_be_in_viewport(ratio=1)
    me.card.get_by_text("başka").tap()
    expect(me.box).to_have_value("Bir varmış söz0 söz1 söz2 başka")
    assert me.console_errors == []
