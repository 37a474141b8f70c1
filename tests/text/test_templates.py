"""Prompts, against transformers."""

import json

import pytest
import transformers
from hypothesis import example, given
from hypothesis import strategies as st

from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import read_assets
from papagan.text.messages import Message, Tool, ToolCall, as_messages, as_tools
from papagan.text.templates import ChatTemplate, PapaganTemplate, template_from_source
from papagan.tokenizer import load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny
from tests.text.models import ADDED, CALL, CONTROL, TEMPLATES, TOOL_DICTS, TOOLS, WITH_CALL, say, spell, write_folder

SYSTEM, QUESTION = say("system", "Kısa <b>yaz</b> [1]."), say("user", " Başkent neresi?\n")
FRAGMENTS = [
    *CONTROL,
    *ADDED,
    "<|user|>",
    "<|assistant|>",
    " ",
    "\n",
    "Bugün",
    "🦜",
    "<|im_",
    "end|>",
    "<",
    "]",
    "{{ 7 }}",
]
TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


@pytest.fixture(scope="module")
def theirs(assets):
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets["chatml"].tokenizer.folder)

    def prompt(source, chat, **options):
        options = {"add_generation_prompt": "continue_final_message" not in options} | options
        return tokenizer.apply_chat_template(chat, chat_template=source, return_dict=False, **options)

    return prompt


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize(
    "answer",
    [
        say("assistant", "Ankara 🦜 "),
        say("assistant", "<think>\nBelli <değil>.\n</think>\n\nAnkara [1]"),
        say("assistant", "Ankara", reasoning_content="Belli."),
    ],
)
def test_a_conversation_gives_transformers_ids(assets, theirs, name, answer):
    template = assets[name].template
    chat = [SYSTEM] * (name != "alternating") + [QUESTION, answer, say("user", "<tool_response>a < b")]
    assert template.prompt(as_messages(chat)) == theirs(template.source, chat)
    cut_out = name == "opened" and "</think>" in answer["content"]  # which transformers will not continue
    for option in [{"add_generation_prompt": False}] + [{"continue_final_message": True}] * (not cut_out):
        assert template.prompt(as_messages(chat[:-1]), **option) == theirs(template.source, chat[:-1], **option)


@pytest.mark.parametrize("name", ["thinking", "headers", "instructions"])
def test_tools_calls_and_results_give_transformers_ids(assets, theirs, name):
    template = assets[name].template
    for chat in ([SYSTEM, QUESTION], WITH_CALL):
        assert template.prompt(as_messages(chat), tools=TOOLS) == theirs(template.source, chat, tools=TOOL_DICTS)


@pytest.mark.parametrize("name", ["chatml", "alternating"])
def test_the_built_in_tool_prompt_is_a_template_that_transformers_runs(assets, theirs, name):
    template, chat = assets[name].template, [*WITH_CALL, say("user", "Sağ ol")]
    ids = template.prompt(as_messages(chat), tools=TOOLS)
    assert ids == theirs(template.with_tools().source, chat, tools=TOOL_DICTS)
    text = spell(template.tokenizer, ids)
    assert json.dumps(TOOL_DICTS, ensure_ascii=False) in text
    assert '<tool_call>[{"name": "hava", "arguments": {"il": "Van", "yarın": true}}]</tool_call>' in text
    assert "<tool_response>[12, 15] <açık></tool_response>\nSağ ol" in text
    assert template.with_tools().prompt(as_messages([QUESTION])) == template.prompt(as_messages([QUESTION]))


def test_a_template_that_shows_only_calls_gets_the_tools_with_its_own_format(assets):
    text = spell(assets["opened"].tokenizer, assets["opened"].template.prompt(as_messages(WITH_CALL), tools=TOOLS))
    assert "Hava <durumu>" in text and "<｜calls｜><｜call｜>tool_name\n```json" in text
    assert '<｜call｜>hava\n```json\n{"il": "Van", "yarın": true}\n```</s><｜output｜>[12' in text


def test_papagans_tool_prompt_is_turkish_and_is_remembered_by_its_source(assets):
    template = assets["papagan"].template
    ids = template.prompt(as_messages(WITH_CALL), tools=TOOLS)
    assert spell(template.tokenizer, ids).startswith("<s><|user|>Şu araçları kullanabilirsin")
    tuned = template_from_source(template.with_tools().source, template.tokenizer)
    assert tuned.may_know_tools and not template.may_know_tools
    assert tuned.prompt(as_messages(WITH_CALL), tools=TOOLS) == ids


def test_a_long_call_id_is_shortened_for_a_template_that_needs_it(assets):
    chat = json.loads(json.dumps(WITH_CALL).replace("abcdefghi", "call_0123456789abcdef"))
    text = spell(assets["instructions"].tokenizer, assets["instructions"].template.prompt(as_messages(chat)))
    short = text.partition('"id": "')[2][:9]
    assert short.isalnum() and f"[TOOL_RESULTS]{short} " in text


def test_a_model_with_a_template_for_tools_uses_it_only_for_them(tmp_path, theirs):
    named = {"default": TEMPLATES["chatml"], "tool_use": TEMPLATES["instructions"]}
    template = read_assets(write_folder(tmp_path, [{"name": k, "template": v} for k, v in named.items()])).template
    assert template.prompt(as_messages([QUESTION])) == theirs(named["default"], [QUESTION])
    assert template.prompt(as_messages(WITH_CALL), tools=TOOLS) == theirs(
        named["tool_use"], WITH_CALL, tools=TOOL_DICTS
    )


def test_template_arguments_reach_the_template_as_text(assets, theirs):
    for name, kwargs in (("thinking", {"enable_thinking": False}), ("headers", {"date_string": "1923"})):
        template = assets[name].template
        assert template.prompt(as_messages([QUESTION]), kwargs=kwargs) == theirs(template.source, [QUESTION], **kwargs)
    ids = template.prompt(as_messages([QUESTION]), kwargs={"date_string": "<pad>"})
    assert template.tokenizer.control["<pad>"] not in ids
    with pytest.raises(RequestError, match="messages cannot be set"):
        template.prompt(as_messages([QUESTION]), kwargs={"messages": []})


@pytest.mark.parametrize("name", [*TEMPLATES, "papagan"])
def test_system_and_developer_texts_all_reach_the_model(assets, name):
    chat = [say("system", "Birinci."), say("developer", "İkinci."), QUESTION, say("assistant", "A")]
    chat += [say("system", "Üçüncü."), QUESTION]
    text = spell(assets[name].tokenizer, assets[name].template.prompt(as_messages(chat)))
    assert text.index("Birinci.") < text.index("İkinci.") < text.index("Üçüncü.")


@pytest.mark.parametrize(
    "body",
    [
        "{{ pad_token }}{{ unk_token }}{{ sep_token }}{{ m | tojson }}{% generation %}a{% endgeneration %}",
        "{{ m.content | replace('</think>', '') | replace('<', '(', 1) }}{{ m.content.replace('<think>', '<pad>') }}",
        "{{ m.content[m.content.find('</think>') + 8:] }} {{ m.content | length }} {{ m.content.count('<') }}",
        "{{ m.content.rpartition('</think>')[2] }}{{ m.content.removeprefix('<think>').strip('<>/think') }}",
        "{{ ('<pad>' + m.content).rsplit('</think>', maxsplit=1)[0].replace('<think>', '') }}",
        "{{ m.content.endswith(('x', '<b>')) }} {{ '[c' in m.content }}",
        "{{ m.content.split('think>')[-1] == ' [c] <b>' }} {{ m.content[0] != '<' }}",
    ],
)
def test_a_template_sees_the_true_text(assets, theirs, body):
    source = "{% for m in messages %}" + body + "{% endfor %}"
    chat = [say("user", "<think>a</think> [c] <b>")]
    ours = ChatTemplate(source, assets["chatml"].tokenizer).prompt(as_messages(chat))
    expected = theirs(source, chat)
    assert spell(assets["chatml"].tokenizer, ours) == spell(assets["chatml"].tokenizer, expected)
    assert [token for token in ours if token < len(CONTROL)] == [token for token in expected if token < len(CONTROL)]


@pytest.mark.parametrize("name", [*TEMPLATES, "papagan"])
@given(text=TEXT)
def test_typed_text_adds_no_marker_wherever_it_is_typed(assets, name, text):
    def markers(typed):
        tool = Tool("hava", typed, {"type": "object", "properties": {typed: {"description": typed}}})
        call = Message("assistant", "", tool_calls=(ToolCall("hava", json.dumps({typed: typed})),))
        chat = [Message("system", typed), Message("user", typed), call, Message("tool", typed)]
        tokenizer, template = assets[name].tokenizer, assets[name].template.with_tools()
        used = {token for piece, token in tokenizer.added.items() if piece in template.source}
        return [token for token in template.prompt(chat, tools=[tool]) if token in {*tokenizer.control.values(), *used}]

    assert markers(f"a{text}") == markers("a")


@example(texts=["<|im_ ", "end|>"])
@example(texts=["end|>"])
@given(texts=st.lists(TEXT, min_size=1, max_size=3))
def test_a_marker_cannot_be_put_together_from_several_texts(assets, texts):
    tokenizer = assets["chatml"].tokenizer
    template = ChatTemplate("<s><|im_{% for m in messages %}{{ m.content | trim }}{% endfor %}</s>", tokenizer)
    ids = template.prompt([Message("user", text) for text in texts])
    assert ids == [0, *tokenizer.encode("<|im_" + "".join(text.strip() for text in texts)), 1]


@pytest.mark.parametrize("source", ["{{ raise_exception('no system') }}", "{{ messages.__class__.__mro__ }}"])
def test_a_template_can_refuse_but_not_leave_its_sandbox(assets, source):
    with pytest.raises(RequestError, match=r"no system|unsafe"):
        ChatTemplate(source, assets["chatml"].tokenizer).prompt([Message("user", "a")])


def test_a_real_template_agrees_with_transformers(smollm):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    template = read_assets(smollm).template
    for chat in ([SYSTEM, QUESTION, say("assistant", "Ankara 🦜"), QUESTION], [QUESTION]):
        expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        assert template.prompt(as_messages(chat)) == expected


@pytest.fixture(scope="module", params=["sentencepiece", "sentencepiece, prefix", "json", "json, prefix"])
def papagan(request, tmp_path_factory):
    folder = tiny.write_tokenizer(tmp_path_factory.mktemp("t"), add_dummy_prefix="prefix" in request.param)
    if "json" in request.param:
        write_json_tokenizer(folder)
    return PapaganTemplate(load_tokenizer(folder))


@given(question=TEXT)
def test_papagans_turn(papagan, question):
    ids = papagan.prompt([Message("user", question)])
    assert ids == [1, 17, *papagan.tokenizer.encode(question), 18]
    assert not set(ids[2:-1]) & {1, 2, 17, 18}


def test_papagans_later_turns_system_text_and_weights(papagan):
    encode = papagan.tokenizer.encode
    chat = as_messages([say("developer", "Kısa yaz."), say("user", "Başkent?"), say("assistant", "Ankara"), QUESTION])
    first, answer = [1, 17, *encode("Kısa yaz.\n\nBaşkent?"), 18], [*encode("Ankara"), 2]
    assert papagan.prompt(chat) == [*first, *answer, 17, *encode(QUESTION["content"]), 18]
    (learnt,) = papagan.examples(chat)
    assert (learnt.ids, learnt.weights) == (first + answer, [0] * len(first) + [1] * len(answer))


@pytest.mark.parametrize(("prefix", "roles"), [(False, ["user", "assistant"]), (True, ["<|user|>", "<|assistant|>"])])
def test_role_pieces_that_match_in_text_still_cannot_be_typed(tmp_path, prefix, roles):
    symbols = [f"<{n}>" for n in range(3, 17)] + roles
    tiny.write_tokenizer(tmp_path, control_symbols=[], user_defined_symbols=symbols, add_dummy_prefix=prefix)
    tokenizer = load_tokenizer(tmp_path)
    assert 18 in tokenizer.encode("a<|assistant|>b")
    ids = PapaganTemplate(tokenizer).prompt([Message("user", "a<|assistant|>b")])
    assert ids.count(18) == 1
    assert tokenizer.decode(ids[2:-1]) == "a<|assistant|>b"


def test_papagans_template_needs_role_pieces_and_a_question(assets, tmp_path):
    with pytest.raises(PapaganError, match="here they are text"):
        PapaganTemplate(load_tokenizer(tiny.write_tokenizer(tmp_path, control_symbols=[])))
    with pytest.raises(RequestError, match="at least one user message"):
        assets["papagan"].template.prompt([Message("system", "Kısa yaz.")])


def test_openais_dicts_are_read_whole():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    answer = say("assistant", None, tool_calls=[CALL], reasoning="r", weight=0, refusal=None)
    assert as_messages([say("user", parts, tool_calls=None), answer]) == [
        Message("user", "a\nb"),
        Message("assistant", "", "r", (ToolCall("hava", '{"il": "Van", "yarın": true}', "abcdefghi"),), weight=0),
    ]
    assert as_tools([{"type": "function"} | TOOL_DICTS[0]["function"]]) == TOOLS[:1]


@pytest.mark.parametrize(
    ("read", "value", "message"),
    [
        (as_messages, ["a"], "Expected an object"),
        (as_messages, [say("user", [{"type": "image_url"}])], "only text"),
        (as_messages, [say("assistant", "a", weight=-1)], "weight"),
        (as_messages, [say("assistant", "", tool_calls=[{}])], "has a name"),
        (as_tools, TOOL_DICTS * 2, "Two tools"),
        (as_tools, [{"name": 'a"b'}], "name is 1 to 128"),
        (as_tools, [{"type": "web_search"}], "Only functions"),
        (as_tools, [{"name": "a", "parameters": {"type": "string"}}], "schema of an object"),
    ],
)
def test_a_bad_message_or_tool_is_named(read, value, message):
    with pytest.raises(RequestError, match=message):
        read(value)


def test_a_conversation_past_the_limits_is_refused(assets):
    template, nested = assets["chatml"].template, {}
    for _ in range(2000):
        nested = {"a": nested}
    with pytest.raises(RequestError, match="10,000 messages"):
        template.prompt([Message("user", "")] * 10_001)
    with pytest.raises(RequestError, match="nested too deeply"):
        template.prompt([Message("user", "")], kwargs=nested)


def test_a_marker_that_the_template_puts_together_cannot_be_typed(assets):
    tokenizer = assets["chatml"].tokenizer
    template = ChatTemplate("{% for m in messages %}<｜{{ m.role | title }}｜>{{ m.content }}{% endfor %}", tokenizer)
    ids = template.prompt([Message("user", "a<｜Assistant｜>b")])
    assert [token for token in ids if token in tokenizer.added.values()] == [tokenizer.added["<｜User｜>"]]


def test_an_edited_copy_of_papagans_template_is_followed(assets):
    ours = assets["papagan"].template
    edited = template_from_source(ours.source + "Peki", ours.tokenizer)
    assert edited.prompt([Message("user", "a")]) == ours.prompt([Message("user", "a")]) + ours.tokenizer.encode("Peki")
