import json

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from papagan.errors import PapaganError
from papagan_training.train import cli, loop
from papagan_training.train.conversations import Skipped, read_pairs
from papagan_training.train.dpo import dpo, dpo_job
from papagan_training.train.settings import DpoSettings
from papagan_training.train.trainer import Trainer
from tests import tiny
from tests.text.models import TEMPLATES, write_folder
from tests.train.common import column, invoke, write_chat_model, write_rows

ASKED = [{"role": "user", "content": "Başkent?"}]
GOOD, BAD = ([{"role": "assistant", "content": text}] for text in ("Ankara.", "İzmir."))


def settings(**changes):
    return DpoSettings(**{"device": "cpu", "precision": "float32"} | changes)


def preferences(count):
    """As the demo exports them."""
    texts = zip(*(tiny.sentences(count, seed) for seed in range(3)), strict=True)
    return [
        {
            "prompt": [*(ASKED + GOOD) * (n % 2), {"role": "user", "content": question}],
            "chosen": [{"role": "assistant", "content": chosen}],
            "rejected": [{"role": "assistant", "content": rejected}],
        }
        for n, (question, chosen, rejected) in enumerate(texts)
    ]


def test_the_loss_and_its_gradient_are_trl_s(tmp_path):
    """TRL renders and tokenises the rows itself. It would also score what a template writes after the end token."""
    trl = pytest.importorskip("trl")
    folder = write_folder(tmp_path / "tokenizer", TEMPLATES["chatml"].replace("<|im_end|>\n", "<|im_end|>"))
    base = write_chat_model(tmp_path / "base", folder)
    rows = preferences(6)
    data, options = [write_rows(tmp_path / "d.jsonl", rows)], settings(epochs=2, optimizer={"lr": 1e-3}, beta=0.2)
    adapter = dpo(str(base), data, tmp_path / "run", options).adapter
    job = dpo_job(str(base), data, options.model_copy(update={"micro_batch_tokens": 200}))
    ours = Trainer(job, *loop.plan_job(job))
    ours.fill(job.tuning.read(tmp_path / "run/adapter", job.config))
    step = ours.step(1)

    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter, is_trainable=True)
    arguments = trl.DPOConfig(tmp_path / "trl", beta=0.2, use_cpu=True, bf16=False, gradient_checkpointing=False)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(base)
    reference = AutoModelForCausalLM.from_pretrained(base)
    theirs = trl.DPOTrainer(
        model, reference, arguments, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    )
    loss = theirs.compute_loss(theirs.model, theirs.data_collator(list(theirs.train_dataset)))
    loss.backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters() if weight.grad is not None])
    assert 0.01 < step.loss < 0.6
    assert (step.loss, step.gradient_norm) == pytest.approx((loss.item(), norm.item()), rel=1e-3)


def test_the_command_teaches_the_preference(tiny_model, tmp_path):
    data = write_rows(tmp_path / "d.jsonl", preferences(8))
    result = json.loads(invoke(cli.dpo, tiny_model, data, "--out", tmp_path / "run", "--json"))
    assert column(tmp_path / "run", "loss")[0] == pytest.approx(0.6931, abs=1e-4)
    assert column(tmp_path / "run", "preferred") == [0, 1] and result["loss"] < 0.6


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Başkent?", "chosen": "Ankara.", "rejected": "İzmir."},
        {"Soru": "Başkent?", "SEÇİLEN": "Ankara.", "Reddedilen": "İzmir."},
        {"prompt": json.dumps(ASKED), "chosen": json.dumps(GOOD), "rejected": json.dumps(BAD)},
        {"prompt": "Başkent?", "chosen": ASKED + GOOD, "rejected": ASKED + BAD, "messages": ASKED + GOOD},
        {"conversations": ASKED, "chosen": {"from": "gpt", "value": "Ankara."}, "rejected": BAD[0]},
    ],
)
def test_the_forms_that_pairs_come_in(tmp_path, row):
    write_rows(tmp_path / "d.jsonl", [row])
    ((sides, _),) = read_pairs(tmp_path / "d.jsonl", Skipped())
    assert [[m.content for m in side.messages] for side in sides] == [["Başkent?", "Ankara."], ["Başkent?", "İzmir."]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": ASKED, "chosen": GOOD, "rejected": GOOD}, "are the same"),
        ({"prompt": ASKED, "chosen": GOOD}, "no rejected column"),
        ({"prompt": ASKED, "chosen": GOOD, "rejected": ""}, "answer is empty"),
        ({"chosen": ASKED + GOOD, "rejected": [{"role": "user", "content": "?"}, *BAD]}, "different questions"),
        ({"prompt": ASKED, "chosen": GOOD, "rejected": "su " * 300}, "longer than 256"),
    ],
)
def test_a_pair_that_cannot_be_used_is_named(tiny_model, tmp_path, row, message):
    with pytest.raises(PapaganError, match=message):
        dpo_job(str(tiny_model), [write_rows(tmp_path / "d.jsonl", [row])], settings())


def test_a_base_model_is_refused(tiny_neox, tmp_path):
    with pytest.raises(PapaganError, match="papagan sft"):
        dpo_job(str(tiny_neox), [write_rows(tmp_path / "d.jsonl", preferences(1))], settings())
