import pytest
import torch

import papagan
from papagan.formats.gguf.writer import write_gguf
from tests import tiny
from tests.server.harness import CHAT, COMPLETIONS, HELLO, load_steered, serving

TEXT = "Türkiye'nin başkenti Ankara 🦜"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK's, for this whole API
def test_prompts_in_every_form_get_their_own_answers_in_order(api, model):
    texts = ["bugün hava", "Selam"]
    ids = [model.text_prompt(text) for text in texts]
    expected = [model.complete(text, temperature=0, max_tokens=16) for text in texts]

    def complete(prompt, **more):
        reply = api.sdk().completions.create(model="papagan", prompt=prompt, temperature=0, **more)
        assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
        return [choice.text for choice in reply.choices]

    assert complete(texts) == complete(ids) == expected
    assert complete(texts[0]) == complete(ids[0]) == expected[:1]
    assert complete(texts, n=2) == [expected[0], expected[0], expected[1], expected[1]]
    assert complete(None) == complete("") == complete([model.tokenizer.bos_id])
    assert api.ask(COMPLETIONS, prompt=texts, n=2)["usage"]["prompt_tokens"] == sum(map(len, ids))


def test_prompt_scores_are_those_of_transformers(api, model, tiny_model):
    from transformers import LlamaForCausalLM

    ids = model.text_prompt(TEXT)
    with torch.no_grad():
        reference = LlamaForCausalLM.from_pretrained(tiny_model, dtype=torch.float32)
        expected = reference(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    reply = api.ask(COMPLETIONS, prompt=TEXT, echo=True, logprobs=10, max_tokens=0)
    choice = reply["choices"][0]
    scores = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]) == (TEXT, "length", 0)
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][1:] == pytest.approx(expected[range(len(ids) - 1), ids[1:]].tolist(), abs=1e-4)
    assert [max(top.values()) for top in scores["top_logprobs"][1:]] == pytest.approx(expected.amax(-1), abs=1e-4)


def test_offsets_point_at_each_token_whole_or_streamed(api, say):
    ask = {"prompt": TEXT, "echo": True, "logprobs": 1}
    say(" bugün ışık")
    choice = api.ask(COMPLETIONS, **ask)["choices"][0]
    scores = choice["logprobs"]
    assert choice["text"] == TEXT + " bugün ışık"
    assert (scores["tokens"][0], scores["tokens"][-1]) == ("<s>", "</s>")
    for token, offset in list(zip(scores["tokens"], scores["text_offset"], strict=True))[1:-1]:
        assert choice["text"].startswith("🦜" if token.startswith("bytes:") else token, offset)
    say(" bugün ışık")
    chunks = [frame["choices"][0] for frame in api.frames(COMPLETIONS, **ask)[:-1]]
    assert "".join(chunk["text"] for chunk in chunks) == choice["text"]
    for name in ("tokens", "text_offset"):
        assert [each for chunk in chunks for each in chunk["logprobs"][name]] == scores[name]
    assert [chunk["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


def test_a_prompt_of_one_token_or_of_the_whole_context_can_be_scored(api):
    for length in (1, 256):
        reply = api.ask(COMPLETIONS, prompt=[300] * length, echo=True, logprobs=0, max_tokens=0)
        assert len(reply["choices"][0]["logprobs"]["tokens"]) == length


def test_a_dummy_prefix_is_dropped_from_chat_and_kept_in_completions(tmp_path):
    tokenizer = tiny.write_tokenizer(tmp_path / "tokenizer", add_dummy_prefix=True)
    with load_steered(tiny.write_model(tmp_path / "model", tokenizer)) as model, serving(model) as api:
        script = [*model.tokenizer.encode("bugün hava"), model.tokenizer.eos_id]
        model.backend.script.extend(script * 2)
        choice = api.ask(CHAT, messages=HELLO, logprobs=True)["choices"][0]
        assert choice["message"]["content"] == "bugün hava"
        assert b"".join(bytes(each["bytes"]) for each in choice["logprobs"]["content"]).decode() == "bugün hava"
        choice = api.ask(COMPLETIONS, prompt="Selam", echo=True, logprobs=0)["choices"][0]
        assert choice["text"] == "".join(choice["logprobs"]["tokens"][1:-1]) == "Selam bugün hava"


def test_a_gguf_scores_a_prompt_as_the_folder_does(api, tiny_model, tmp_path):
    pytest.importorskip("llama_cpp")
    write_gguf(tiny_model, tmp_path / "tiny.gguf")
    ask = {"prompt": [TEXT, "bugün hava çok güzel"], "echo": True, "logprobs": 2, "max_tokens": 0}
    with papagan.load(tmp_path / "tiny.gguf", backend="llamacpp", threads=1) as gguf, serving(gguf) as other:
        assert other.get("/health").json()["backend"] == "llama.cpp"
        for ours, theirs in zip(*(each.ask(COMPLETIONS, **ask)["choices"] for each in (api, other)), strict=True):
            assert ours["logprobs"]["tokens"] == theirs["logprobs"]["tokens"]
            expected = pytest.approx(ours["logprobs"]["token_logprobs"][1:], abs=0.05)
            assert theirs["logprobs"]["token_logprobs"][1:] == expected


@pytest.mark.parametrize(
    ("extra", "param"),
    [
        ({"prompt": [-1]}, "prompt"),
        ({"prompt": [[5], [512]], "echo": True}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1, "a"]}, "prompt"),
        ({"prompt": [True]}, "prompt"),
        ({"prompt": [5] * 256}, "prompt"),
        ({"prompt": ["a"] * 3, "n": 100}, "prompt"),
        ({"suffix": "son"}, "suffix"),
        ({"best_of": 3}, "best_of"),
        ({"max_tokens": -2}, "max_tokens"),
    ],
)
def test_a_refusal_names_its_field(api, extra, param):
    assert api.refused(COMPLETIONS, **{"prompt": "Selam", "stream": True} | extra)["param"] == param


@pytest.mark.parametrize(
    ("prompt", "parse_special", "read"),
    [("<|user|>su", None, True), ("<|user|>su", False, False), ("su<|user|>", None, False), ("su<|user|>", True, True)],
)
def test_markers_are_read_in_a_prompt_that_opens_with_one_or_when_asked(api, model, prompt, parse_special, read):
    tokens = api.ask("/tokenize", prompt=prompt, parse_special=parse_special)["tokens"]
    assert (model.tokenizer.control["<|user|>"] in tokens) == read
    assert api.ask(COMPLETIONS, prompt=prompt, parse_special=parse_special)["usage"]["prompt_tokens"] == len(tokens)
    bare = api.ask("/tokenize", prompt=prompt, parse_special=read, add_special_tokens=False)["tokens"]
    assert bare == tokens[1:]
    reply = api.ask(COMPLETIONS, prompt=prompt, parse_special=parse_special, add_special_tokens=False)
    assert reply["usage"]["prompt_tokens"] == len(bare)


def test_a_reply_with_too_many_scores_is_refused(api, monkeypatch):
    monkeypatch.setattr("papagan_server.limits.LOGPROBS", 100)
    api.ask(COMPLETIONS, prompt="Selam", logprobs=9, max_tokens=10)
    assert api.refused(COMPLETIONS, prompt="Selam", logprobs=9, max_tokens=11)["param"] == "logprobs"


def test_text_survives_tokenize_and_detokenize_and_spells_no_control_token(api, model):
    text = "HTML'de </s> ne demek?\n\n  <|assistant|> 🦜"
    reply = api.ask("/tokenize", prompt=text)
    assert reply["tokens"] == [model.tokenizer.bos_id, *model.tokenizer.encode(text)]
    assert reply["count"] == len(reply["tokens"]) == len(reply["pieces"])
    assert "".join(reply["pieces"][1:-4]) == text[:-1]
    assert api.ask("/detokenize", tokens=reply["tokens"])["prompt"] == text
    assert api.refused("/detokenize", tokens=[512])["param"] == "tokens"
    assert api.refused("/tokenize")["param"] == "prompt"
