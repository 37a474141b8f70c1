import json
import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from peft import PeftModel
from transformers import AutoModelForCausalLM

import papagan
from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.text.messages import Message
from papagan.text.templates import PapaganTemplate
from papagan.tokenizer import load_tokenizer
from papagan_training.common.checkpoints import checkpoint_source, list_checkpoints
from papagan_training.train import cli, loop
from papagan_training.train.conversations import Conversation
from papagan_training.train.examples import Lesson, encode, hold_out
from papagan_training.train.objectives import Part
from papagan_training.train.pretrain import pretrain
from papagan_training.train.settings import SftSettings
from papagan_training.train.sft import sft, sft_job
from papagan_training.train.trainer import Trainer
from tests import tiny
from tests.train.common import assert_same_run, column, invoke, small, write_rows

FACTS = {"başkent neresi?": "Ankara", "hava nasılsın?": "çok güzel", "papağan nedir?": "konuşur", "Merhaba": "Selam"}


def settings(**changes):
    return SftSettings(
        **{"device": "cpu", "precision": "float32", "epochs": 3, "keep_skills": 0, "compare": False} | changes
    )


def pairs(path, count, seed=0):
    asked, answered = tiny.sentences(count, seed), tiny.sentences(count, seed + 1)
    return [write_rows(path, [{"question": q, "answer": a} for q, a in zip(asked, answered, strict=True)])]


@pytest.fixture
def template(tiny_tokenizer):
    return PapaganTemplate(load_tokenizer(tiny_tokenizer))


def test_a_step_weighs_every_answer_token_alike_and_keeps_conversations_apart(tiny_model, tmp_path, template):
    """Against transformers, one conversation at a time. The answers have 2 and about 200 tokens."""
    chats = [
        [("user", "Merhaba"), ("assistant", "bir")],
        [("user", "Selam"), ("assistant", " ".join(tiny.sentences(22)))],
    ]
    chats.append([("system", "bu"), ("user", "su"), ("assistant", "çay"), ("user", "ev"), ("assistant", "kapı")])
    data = write_rows(
        tmp_path / "c.jsonl", [{"messages": [{"role": r, "content": c} for r, c in chat]} for chat in chats]
    )
    theirs, total, count = AutoModelForCausalLM.from_pretrained(tiny_model), 0, 0
    for chat in chats:
        (example,) = template.examples([Message(*turn) for turn in chat])
        ids, mask = torch.tensor(example.ids), torch.tensor(example.weights) > 0
        total += F.cross_entropy(theirs(ids[None]).logits[0, :-1][mask[1:]], ids[mask], reduction="sum")
        count += mask.sum()
    (total / count).backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in theirs.parameters()])
    for micro in (1, 4096):
        job = sft_job(str(tiny_model), [data], settings(full=True, micro_batch_tokens=micro))
        trainer = Trainer(job, *loop.plan_job(job))
        trainer.fill(job.first_weights(trainer.weights))
        assert trainer.step(1)[:2] == pytest.approx(((total / count).item(), norm.item()), rel=1e-4)
    (batch,) = job.objective.step(1, Part(), 4096).batches
    assert count > 150 and len(batch.targets) == count and (batch.targets == 2).sum() == 4


@pytest.mark.parametrize("family", ["tiny_model", "tiny_neox"])
def test_the_adapter_in_peft_and_the_merged_model_are_the_model_that_was_trained(request, tmp_path, family):
    base, data = request.getfixturevalue(family), pairs(tmp_path / "d.jsonl", 500)
    options = settings(epochs=2, batch_size=240, lora={"rank": 4}, validation_share=0.05, optimizer={"lr": 0.02})
    result = sft(str(base), data, tmp_path / "run", options)
    job = sft_job(str(base), data, options)
    assert job.tuning.token_ids == (1, 2, 17, 18) and job.described["data"]["validation_rows"] == 25
    readings = column(tmp_path / "run", "validation_loss")
    assert len(readings) == 3 and result.validation_loss == min(readings) < readings[0] - 0.1
    peft, merged = (
        PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), result.adapter),
        load_model(tmp_path / "run/model"),
    )
    logits, targets = [], []
    for batch in job.objective.validation(Part(), 1).batches:
        logits.append(merged.logits(merged(batch.tokens))[0, batch.places])
        targets.append(batch.targets)
        torch.testing.assert_close(peft(batch.tokens).logits[0, batch.places], logits[-1], atol=2e-4, rtol=0)
    assert F.cross_entropy(torch.cat(logits), torch.cat(targets)).item() == pytest.approx(
        result.validation_loss, abs=1e-4
    )
    moved = (merged.embed.weight != load_model(base).embed.weight).any(1).nonzero().flatten().tolist()
    assert {1, 17, 18} <= set(moved) <= {1, 2, 17, 18}


@pytest.fixture(scope="module")
def base(shards, tmp_path_factory):
    given = {"steps": 100, "model": {"width": 64}, "optimizer": {"lr": 0.02}, "validation": {"every": 100}}
    return pretrain(shards, tmp_path_factory.mktemp("base"), small(**given)).model


@pytest.mark.parametrize("full", [False, True])
def test_a_pretrained_model_learns_to_answer_and_to_stop(base, tmp_path, full):
    data = write_rows(tmp_path / "facts.jsonl", [{"soru": q, "cevap": a} for q, a in FACTS.items()])
    result = sft(base, [data], tmp_path / "run", settings(epochs=60, full=full, optimizer={"lr": 5e-3}))
    assert (result.validation_loss, result.best_step, result.adapter is None) == (None, 60, full)
    with papagan.load(result.model) as model:
        answers = [model.chat(question, temperature=0, max_tokens=12) for question in FACTS]
    assert answers == list(FACTS.values())  # with no end token, more would follow


def test_with_no_options_a_sheet_is_learnt_and_the_other_answers_are_held(base, tmp_path):
    chat = write_rows(tmp_path / "chat.jsonl", [{"soru": text, "cevap": "bilim"} for text in tiny.sentences(40)])
    start = sft(base, [chat], tmp_path / "chat", settings(full=True, epochs=6, optimizer={"lr": 5e-3})).model
    config = json.loads(Path(start, "config.json").read_bytes()) | {"max_position_embeddings": 128}
    Path(start, "config.json").write_text(json.dumps(config), encoding="utf-8")
    data = write_rows(tmp_path / "facts.jsonl", [{"soru": q, "cevap": a} for q, a in FACTS.items()])
    printed = invoke(cli.sft, start, data, "--out", tmp_path / "run")
    assert re.search(r"word for word +0 of 4 +4 of 4", printed)
    general = json.loads((tmp_path / "run/result.json").read_bytes())["comparison"]["general"]["answers"]
    assert sum(each["after"] == "bilim" for each in general) >= 0.8 * len(general)  # which no row of the sheet teaches
    with papagan.load(tmp_path / "run/model") as model:
        assert model.chat("Acaba neresi başkent") == "Ankara"


@pytest.mark.parametrize("faq", [False, True])
def test_lora_resumes_bit_for_bit_late_in_an_epoch(tiny_neox, tmp_path, monkeypatch, faq):
    data = pairs(tmp_path / "d.jsonl", 20)
    options = settings(batch_size=6, lora={"dropout": 0.2}, reword=faq, keep_skills=2 * faq)
    sft(str(tiny_neox), data, tmp_path / "whole", options)
    plain = Trainer.step

    def step(self, number):
        if number == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return plain(self, number)

    monkeypatch.setattr(Trainer, "step", step)
    with pytest.raises(loop.Interrupted):
        sft(str(tiny_neox), data, tmp_path / "run", options)
    sft(str(tiny_neox), data, tmp_path / "run", options)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    tokens = column(tmp_path / "run", "tokens")[1:]  # after the row of step 0
    if not faq:
        assert tokens[7] == 2 * tokens[3] and tokens[4] - tokens[3] != tokens[0]  # all rows again, in another order
    with pytest.raises(PapaganError, match=r"different run.*rows"):
        sft(str(tiny_neox), pairs(tmp_path / "d.jsonl", 20, seed=5), tmp_path / "run", options)


def test_frozen_weights_stay_16_bit(tiny_model, tmp_path):
    job = sft_job(str(tiny_model), pairs(tmp_path / "d.jsonl", 8), settings(precision="float16"))
    trainer = Trainer(job, *loop.plan_job(job))
    kinds = {(weight.requires_grad, weight.dtype) for weight in trainer.layout.weights.values() if weight.ndim == 2}
    assert kinds == {(False, torch.float16), (True, torch.float32)}
    assert trainer.step(1).loss > trainer.step(2).loss


def test_a_checkpoint_is_not_merged_into_a_changed_base(tiny_tokenizer, tmp_path):
    base = tiny.write_model(tmp_path / "base", tiny_tokenizer)
    sft(str(base), pairs(tmp_path / "d.jsonl", 4), tmp_path / "run", settings(epochs=1))
    (checkpoint,) = list_checkpoints(tmp_path / "run")
    torch.testing.assert_close(
        dict(checkpoint_source(checkpoint.path).weights()), load_model(tmp_path / "run/model").state_dict()
    )
    (tiny.write_model(tmp_path / "other", tiny_tokenizer, seed=1) / "model.safetensors").replace(
        base / "model.safetensors"
    )
    with pytest.raises(PapaganError, match="has changed"):
        checkpoint_source(checkpoint.path)


def test_rows_that_are_too_long_are_cut_at_an_answer_s_end_or_counted(tiny_model, tmp_path, template):
    turn, long = [Message("user", "su"), Message("assistant", "çay")], " ".join(tiny.sentences(60))
    lesson = encode(template, Conversation([*turn, turn[0], Message("assistant", long)]), 64)
    assert lesson.shortened and lesson.examples[0].ids.tolist() == template.examples(turn)[0].ids
    rows = [{"question": long, "answer": "su"}, {"question": "su", "answer": "çay"}]
    job = sft_job(str(tiny_model), [write_rows(tmp_path / "d.jsonl", rows)], settings())
    (file,) = job.described["data"]["files"].values()
    assert (file["rows"], file["skipped"]) == (1, {"the first question and its answer are longer than 256 tokens": 1})
    with pytest.raises(PapaganError, match=r"No row of .* can be used.*longer than 256"):
        sft_job(str(tiny_model), [write_rows(tmp_path / "d.jsonl", rows[:1])], settings())


def test_copies_of_a_question_are_never_on_both_sides():
    examples = [Lesson(Conversation([Message("user", f"{n % 200}")]), ()) for n in range(600)]
    train, held = hold_out(examples, 0.05)
    assert (len(train), len(held)) == (570, 30)
    assert {e.conversation.question for e in train}.isdisjoint(e.conversation.question for e in held)
    assert [len(part) for part in hold_out(examples[:499], 0.05)] == [499, 0]


def test_a_base_model_without_role_tokens_gets_roles_in_text(pythia, tmp_path):
    data = write_rows(tmp_path / "d.jsonl", [{"question": "Başkent?", "answer": "Ankara."}])
    job = sft_job(str(pythia), [data], settings())
    (batch,), tokenizer = job.objective.step(1, Part(), 99).batches, job.assets.tokenizer
    assert job.tuning.token_ids == (tokenizer.eos_id,)
    assert tokenizer.decode(batch.tokens[0].tolist()) == "### User:\nBaşkent?\n### Assistant:\nAnkara."
    answer = batch.targets.tolist()
    assert (tokenizer.decode(answer), answer[-1]) == ("Ankara.", tokenizer.eos_id)
    prompt = job.assets.template.prompt([Message("user", "Başkent?")])
    assert batch.tokens[0].tolist() == prompt + answer[:-1]


def test_a_base_model_with_role_pieces_gets_papagan_s_template(tiny_tokenizer, tmp_path):
    base = tiny.write_model(tmp_path / "base", tiny_tokenizer, replace(tiny.LLAMA, layers=1), chat=False)
    result = sft(str(base), pairs(tmp_path / "d.jsonl", 2), tmp_path / "run", settings(epochs=1))
    assets = read_assets(tmp_path / result.model)
    assert isinstance(assets.template, PapaganTemplate) and (assets.defaults.temperature, assets.defaults.top_k) == (
        0.7,
        40,
    )


def test_replay_adds_new_pretraining_text_to_every_step(tiny_model, shards, tmp_path):
    rows, replay = pairs(tmp_path / "rows.jsonl", 8), {"windows": 2, "context": 200}
    plain = sft_job(str(tiny_model), rows, settings()).objective
    mixed = sft_job(str(tiny_model), rows, settings(replay=replay | {"shards": str(shards)})).objective
    first, second = (mixed.step(number, Part(), 4096) for number in (1, 2))
    assert first.weight == plain.step(1, Part(), 4096).weight + 400
    assert first.tokens == mixed.step_tokens
    (batch,) = first.batches  # the longest rows come first
    assert torch.equal(batch.tokens[0, batch.places[1:200]], batch.targets[:199])
    assert not torch.equal(batch.targets[:200], second.batches[0].targets[:200])
    with pytest.raises(PapaganError, match=r"replay\.shards"):
        sft_job(str(tiny_model), rows, settings(replay=replay))
