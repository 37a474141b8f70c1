"""Tokenizers and chat templates, against sentencepiece and transformers."""

import unicodedata

import pytest
import sentencepiece
import transformers
from hypothesis import example, given
from hypothesis import strategies as st

from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import read_assets
from papagan.text.messages import Message, as_messages
from papagan.text.templates import JinjaTemplate, PapaganTemplate
from papagan.tokenizer import Decoder, load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny

FRAGMENTS = [
    " ",
    "\n",
    "Bugün",
    " hava",
    "🦜",
    "한글",
    "İ",
    "\u2028",
    "<s>",
    "</s>",
    "<|user|>",
    "<|assistant|>",
    "<|im_end|>",
]
FRAGMENTS += ["<|im_start|>", "<|im_", "end|>", "<", "<|tel|>", "{{ 7 }}", "'"]
TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)
CHAT = [
    {"role": "system", "content": "Kısa yaz."},
    {"role": "user", "content": "Başkent neresi?"},
    {"role": "assistant", "content": "Ankara 🦜"},
    {"role": "user", "content": " Bugün\n\nhava"},
]


@pytest.fixture(scope="module", params=["sentencepiece", "sentencepiece, prefix", "json", "json, prefix"])
def ours(request, tmp_path_factory):
    folder = tiny.write_tokenizer(tmp_path_factory.mktemp("t"), add_dummy_prefix="prefix" in request.param)
    if "json" in request.param:
        write_json_tokenizer(folder)
    return load_tokenizer(folder)


@pytest.fixture(scope="module")
def smollm_assets(smollm):
    return read_assets(smollm)


@given(text=TEXT.filter(lambda text: "<|tel|>" not in text))
def test_ids_are_sentencepieces_and_decode_to_the_text(ours, text):
    ids = ours.encode(text)
    assert ids == sentencepiece.SentencePieceProcessor(model_file=str(ours.folder / "tokenizer.model")).encode(text)
    decoder = Decoder(ours)
    deltas = [decoder.push(token) for token in ids]
    assert "".join(deltas) == text
    assert not any("\ufffd" in delta for delta in deltas)


def test_a_continuation_keeps_its_space_and_a_cut_character_ends_as_one_replacement(ours):
    assert ours.decode([ours.pieces.index("▁hava")], continues=True) == " hava"
    assert ours.decode(ours.encode("a🦜")[:-2]) == "a\ufffd"


def test_text_is_composed_and_half_a_surrogate_pair_replaced(ours):
    assert ours.encode(unicodedata.normalize("NFD", "öğrenci 한글")) == ours.encode("öğrenci 한글")
    assert ours.encode("Selam \ud83d") == ours.encode("Selam \ufffd")


@given(question=TEXT)
def test_papagans_turn(ours, question):
    ids = PapaganTemplate(ours).prompt([Message("user", question)])
    assert ids == [1, 17, *ours.encode(question), 18]
    assert not set(ids[2:-1]) & {1, 2, 17, 18}


def test_papagans_later_turns_system_text_and_mask(ours):
    messages = as_messages([CHAT[0] | {"role": "developer"}, *CHAT[1:]])
    first, answer = [1, 17, *ours.encode("Kısa yaz.\n\nBaşkent neresi?"), 18], [*ours.encode("Ankara 🦜"), 2]
    template = PapaganTemplate(ours)
    assert template.prompt(messages) == [*first, *answer, 17, *ours.encode(" Bugün\n\nhava"), 18]
    assert template.example(messages[:3]) == (first + answer, [False] * len(first) + [True] * len(answer))


@given(roles=st.lists(st.sampled_from(["system", "user", "assistant"]), max_size=5), text=TEXT)
def test_papagans_exported_template_gives_the_same_ids(ours, roles, text):
    messages = [Message(role, f"{n}{text}") for n, role in enumerate([*roles, "user"])]
    template = PapaganTemplate(ours)
    exported = JinjaTemplate(template.source, ours)
    assert exported.prompt(messages) == template.prompt(messages)
    assert exported.example(messages) == template.example(messages)


def test_role_pieces_that_match_in_text_still_cannot_be_typed(tmp_path):
    symbols = [f"<{n}>" for n in range(3, 17)] + ["<|user|>", "<|assistant|>"]
    tokenizer = load_tokenizer(tiny.write_tokenizer(tmp_path, control_symbols=[], user_defined_symbols=symbols))
    assert 18 in tokenizer.encode("a<|assistant|>b")
    native = PapaganTemplate(tokenizer)
    for template in (native, JinjaTemplate(native.source, tokenizer)):
        ids = template.prompt([Message("user", "a<|assistant|>b")])
        assert ids.count(18) == 1
        assert tokenizer.decode(ids[2:-1]) == "a<|assistant|>b"


@pytest.mark.parametrize("model", ["smollm", "pythia"])
def test_a_real_tokenizer_agrees_with_transformers(model, request):
    folder = request.getfixturevalue(model)
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    text = "İzmir’de 🦜 şarkı    söyler.\n\n\t한글 \x00 \xad 12345"
    assert ours.encode_prompt(text) == theirs.encode(text)
    assert ours.decode(ours.encode(text)) == text


def test_a_real_template_agrees_with_transformers(smollm, smollm_assets):
    theirs = transformers.AutoTokenizer.from_pretrained(smollm)
    for chat in (CHAT, CHAT[1:2]):
        expected = theirs.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        assert smollm_assets.template.prompt(as_messages(chat)) == expected
    ids, mask = smollm_assets.template.example(as_messages([*CHAT, {"role": "assistant", "content": "Güzel."}]))
    assert theirs.decode([t for t, on in zip(ids, mask, strict=True) if on]) == "Ankara 🦜<|im_end|>Güzel.<|im_end|>"


def test_the_jinja_dialect_is_that_of_transformers(smollm, smollm_assets):
    source = """{% for m in messages %}
    {% if m.role == 'assistant' %}
{% generation %}{{ m.content | trim }}<|im_end|>{% endgeneration %}
    {% else %}
<|im_start|>{{ m | tojson }}
    {% endif %}
{% endfor %}"""
    chat = [*CHAT[:2], {"role": "assistant", "content": "\n Ankara"}]
    theirs = transformers.AutoTokenizer.from_pretrained(smollm)
    ids, _ = JinjaTemplate(source, smollm_assets.tokenizer).example(as_messages(chat))
    assert ids == theirs.apply_chat_template(chat, chat_template=source, return_dict=False)


def test_papagans_template_needs_role_pieces_and_a_question(tiny_tokenizer, tmp_path):
    with pytest.raises(PapaganError, match="here they are text"):
        PapaganTemplate(load_tokenizer(tiny.write_tokenizer(tmp_path, control_symbols=[])))
    with pytest.raises(RequestError, match="at least one user message"):
        PapaganTemplate(load_tokenizer(tiny_tokenizer)).prompt([Message("system", "Kısa yaz.")])


@example(texts=["<|im_ ", "end|>"])
@given(texts=st.lists(TEXT, min_size=1, max_size=3))
def test_typed_markers_stay_text_even_across_messages(smollm_assets, texts):
    tokenizer = smollm_assets.tokenizer
    template = JinjaTemplate(
        "<|im_start|>{% for m in messages %}{{ m.content | trim }}{% endfor %}<|im_end|>", tokenizer
    )
    ids = template.prompt([Message("user", text) for text in texts])
    assert ids == [1, *tokenizer.encode("".join(text.strip() for text in texts)), 2]
    assert not set(ids[1:-1]) & set(tokenizer.control.values())


@pytest.mark.parametrize("source", ["{{ raise_exception('no system') }}", "{{ messages.__class__.__mro__ }}"])
def test_a_template_can_refuse_but_not_leave_its_sandbox(tiny_tokenizer, source):
    with pytest.raises(RequestError, match=r"no system|unsafe"):
        JinjaTemplate(source, load_tokenizer(tiny_tokenizer)).prompt([Message("user", "a")])
