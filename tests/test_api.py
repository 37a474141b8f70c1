"""The Python API, and through it the neutral path that the server shares."""

import gc
import json
import re
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import torch
import transformers

import papagan
from papagan.api import chat_request
from papagan.errors import IncompleteAnswer, RequestError
from papagan.generation import CompletionRequest, Finish
from papagan.text.parser import ReplyParser
from tests import tiny
from tests.text.models import TEMPLATES, TOOL_DICTS, say, write_folder


@pytest.fixture(scope="module")
def model(tiny_model):
    with papagan.load(tiny_model, dtype="float32") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A random model whose template shows tools and opens the reasoning."""
    folder = tmp_path_factory.mktemp("thinker")
    tokenizer = write_folder(folder / "tokenizer", TEMPLATES["thinking"], eos_token="<|im_end|>")
    (folder / "template.jinja").write_text(TEMPLATES["thinking"], "utf-8")
    weights = tiny.write_model(folder / "model", tokenizer, chat=False, context=1024)
    with papagan.load(weights, chat_template=str(folder / "template.jinja")) as loaded:
        yield loaded


def test_an_answer_has_its_finish_reason_and_usage(model):
    answer = model.respond("Selam", temperature=0, max_tokens=5, ignore_eos=True, logprobs=2)
    assert answer.text == model.chat("Selam", temperature=0, max_tokens=5, ignore_eos=True)
    assert (answer.finish_reason, answer.usage.prompt, answer.usage.generated) == (
        "length",
        len(model.chat_prompt("Selam")),
        5,
    )
    assert [score.top[0][0] for score in answer.scores] == answer.tokens


def test_seed_choice_bias_and_ignore_eos(model):
    def tokens(**settings):
        return model.run([model.request([1, 17, 18], max_tokens=12, **settings)])[0].tokens

    assert tokens(seed=7) == tokens(seed=7) != tokens(seed=7, choice=1)
    assert tokens(logit_bias={2: 100}) == [2]
    assert tokens(logit_bias={2: 100}, ignore_eos=True) == [2] * 12


def test_minus_one_means_no_limit(model):
    answer = model.respond("Selam", max_tokens=-1, top_k=-1, seed=1, ignore_eos=True)
    assert answer.usage.prompt + answer.usage.generated == 256
    assert answer.tokens == model.respond("Selam", top_k=0, seed=1, ignore_eos=True).tokens


def test_a_control_token_stops_by_its_spelling_or_its_id(model):
    for settings, stop in (({"stop": "<|user|>"}, "<|user|>"), ({"stop_token_ids": [17], "ignore_eos": True}, 17)):
        answer = model.respond("Selam", logit_bias={17: 100}, **settings)
        assert (answer.tokens, answer.text, answer.finish_reason, answer.stop) == ([17], "", "stop", stop)


@pytest.mark.parametrize("cut", [{"max_tokens": 3}, {"stop": "hava"}])
def test_json_that_was_cut_off_is_an_error(model, cut):
    settings = {"json_schema": {"const": {"a": "bugün hava çok güzel"}}} | cut
    for ask in (model.chat, model.complete, lambda *text, **settings: list(model.stream_chat(*text, **settings))):
        with pytest.raises(IncompleteAnswer, match="cut off") as raised:
            ask("Selam", **settings)
        assert raised.value.text.startswith("{")


@pytest.mark.parametrize(
    "settings",
    [
        {"temprature": 0},
        {"temperature": "0"},
        {"max_tokens": -2},
        {"stop": [1]},
        {"stop_token_ids": [512]},
        {"adapter": "a"},
        {"tools": TOOL_DICTS},
    ],
)
def test_a_bad_setting_is_named(model, settings):
    with pytest.raises(RequestError) as raised:
        model.chat("Selam", **settings)
    assert [raised.value.param] == list(settings)


@torch.no_grad()
def test_each_labels_probability_is_transformers(model, tiny_model):
    theirs, prompt = transformers.AutoModelForCausalLM.from_pretrained(tiny_model), model.chat_prompt("Selam")
    endings = {"bugün": [2], "bugün hava": [], "deniz kitap": []}  # the first begins the second
    totals = []
    for label, end in endings.items():
        ids = model.tokenizer.encode(label) + end
        logprobs = theirs(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        totals.append(logprobs[range(len(ids)), ids].sum())
    expected = dict(zip(endings, torch.stack(totals).softmax(0).tolist(), strict=True))
    generation = model.prepare(replace(chat_request("Selam", choices=list(endings), logprobs=True), n=2))
    finished = [
        generation.answers[n].probabilities for n, event in model.stream(generation) if isinstance(event, Finish)
    ]
    assert finished == [pytest.approx(expected, rel=0.01)] * 2


def test_prompts_and_choices_are_counted_once(model):
    answers = model.generate(CompletionRequest(prompts=["bugün hava", [1, 5, 6]], n=3, max_tokens=2, ignore_eos=True))
    assert (len(answers), answers[0].usage.generated) == (6, 12)
    assert answers[0].usage.prompt == len(model.text_prompt("bugün hava")) + 3


def test_a_named_tool_is_called_and_its_result_read(thinker):
    settings = {"tools": TOOL_DICTS, "chat_template_kwargs": {"enable_thinking": False}}
    answer = thinker.respond("Hava?", tool_choice={"type": "function", "function": {"name": "hava"}}, **settings)
    (call,) = answer.tool_calls
    assert (answer.finish_reason, call.name, set(json.loads(call.arguments))) == ("tool_calls", "hava", {"il", "yarın"})
    history = [say("user", "Hava?"), answer.message, say("tool", "açık", tool_call_id=call.id)]
    assert thinker.respond(history, max_tokens=3, **settings).usage.cached >= answer.usage.prompt - 8
    cut = thinker.respond("Hava?", tool_choice="required", max_tokens=9, **settings)
    assert (cut.finish_reason, cut.tool_calls) == ("length", [])


def test_a_schema_applies_after_the_reasoning(thinker):
    added = thinker.tokenizer.added
    bias = {added["<think>"]: 30, added["</think>"]: 29}
    answer = thinker.respond("Selam", json_schema={"const": [1]}, logit_bias=bias, frequency_penalty=0.4, temperature=0)
    assert (answer.text, answer.finish_reason) == ("[1]", "stop")
    assert answer.reasoning and 0 < answer.usage.reasoning < answer.usage.generated
    labelled = thinker.respond("Selam", choices=["evet", "hayır"], logprobs=True, max_tokens=4)
    assert sum(labelled.probabilities.values()) == pytest.approx(1)


def test_an_adapter_brings_its_template_end_tokens_and_defaults(tiny_neox, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_neox)
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}<|user|>{% endfor %}", "utf-8")
    (tmp_path / "generation_config.json").write_text('{"temperature": 0, "eos_token_id": 9}', "utf-8")
    with papagan.load(tiny_neox, dtype="float32", adapters={"tuned": tmp_path}) as model:
        with pytest.raises(RequestError, match="base model"):
            model.chat("Selam")
        prompt = model.prompt(chat_request("Selam", adapter="tuned"))
        expected = tuned.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6)[0, len(prompt) :]
        assert model.respond("Selam", adapter="tuned", max_tokens=6).tokens == expected.tolist()
        ending = {"logit_bias": {9: 100}, "max_tokens": 5}
        assert model.respond("Selam", adapter="tuned", regex="a*", **ending).tokens == [9]
        assert model.run([model.request(prompt, **ending)])[0].tokens == [9] * 5


def test_the_manuals_examples_run(capsys):
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        if 'load("mini")' in code:
            exec(code, {})
    assert re.search(r'tool_calls hava \{"il": "(İzmir|Van)"\}\nUsage\(.*\n\{\'olumlu\': ', capsys.readouterr().out)


def test_a_finished_request_is_freed_without_the_cycle_collector(model):
    """A server collects cycles so seldom that large schemas would pile up."""
    gc.disable()
    try:
        generation = model.prepare(chat_request("Selam", max_tokens=4))
        assert list(model.stream(generation))
        del generation
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, ReplyParser)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
