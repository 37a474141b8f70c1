"""Fine-tuning learns what the rows mean, as `--preview` shows it."""

import json

import openpyxl
import pytest

from papagan.text.messages import Message, as_messages, as_tools
from papagan_training.train import cli
from papagan_training.train.examples import examples_of
from papagan_training.train.objectives import Part
from papagan_training.train.settings import SftSettings
from papagan_training.train.sft import sft_job
from tests.text.models import TEMPLATES, write_folder
from tests.train.common import invoke, write_chat_model, write_rows

GOOD = {"prompt": "Su?", "completion": "Çay."}
WEATHER = {"name": "hava", "description": "Hava durumu", "parameters": {"type": "object", "properties": {}}}


def say(role, content, **more):
    return {"role": role, "content": content} | more


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    return {
        name: write_chat_model(folder / name, write_folder(folder / f"{name}-tokenizer", TEMPLATES[name]))
        for name in ("chatml", "thinking")
    }


@pytest.fixture
def preview(models, tmp_path):
    def run(rows, model=models["chatml"]):
        data = write_rows(tmp_path / "d.jsonl", rows) if isinstance(rows, list) else rows
        return json.loads(invoke(cli.sft, model, data, "--preview", 9, "--json"))

    return run


def test_a_preview_shows_the_text_and_what_is_learnt(models, tmp_path, preview):
    text = "<|im_start|>user\nSu?<|im_end|>\n<|im_start|>assistant\n"
    assert preview([GOOD] * 10) == [{"text": f"{text}Çay.<|im_end|>", "learnt": ["Çay.<|im_end|>"]}] * 9
    assert invoke(cli.sft, models["chatml"], tmp_path / "d.jsonl", "--preview", 1).endswith(f"{text}⟦Çay.<|im_end|>⟧\n")


@pytest.mark.parametrize("mark", [{"weight": 0}, {"weight": "0"}, {"train": False}, {"loss": False}])
def test_a_turn_without_weight_is_read_and_not_learnt(preview, mark):
    turns = [say("user", "Başkent?"), say("assistant", "Lyon.", **mark), say("user", "Emin misin?")]
    (found,) = preview([{"messages": [*turns, say("assistant", "Paris.", weight=1)]}])
    assert "Lyon." in found["text"] and found["learnt"] == ["Paris.<|im_end|>"]


def test_a_turn_s_weight_scales_its_loss(models, tmp_path):
    rows = [{"messages": [say("user", "Su?"), say("assistant", "Çay.", weight=0.5)]}]
    job = sft_job(str(models["chatml"]), [write_rows(tmp_path / "d.jsonl", rows)], SftSettings(epochs=1, keep_skills=0))
    work = job.objective.step(1, Part(), 999)
    assert set(work.batches[0].weights.tolist()) == {0.5} and work.weight == len(work.batches[0].targets) / 2


@pytest.mark.parametrize(
    ("labels", "learnt"),
    [([False, True], 1), (["FALSE", "TRUE"], 1), (["Hayır", None], 1), ([0, 1], 1), ([0, 1, 2], 3), (["kargo"], 1)],
)
def test_a_row_that_is_marked_as_bad_is_left_out_and_a_class_is_no_mark(preview, labels, learnt):
    found = preview([{"prompt": "Su?", "completion": f"{n}", "label": label} for n, label in enumerate(labels)])
    assert sorted(each["learnt"][0][0] for each in found) == list(map(str, range(len(labels))))[-learnt:]


def test_both_system_texts_reach_the_prompt(preview):
    turns = [say("system", "Türkçe yaz."), say("user", "Selam"), say("assistant", "Merhaba.")]
    (found,) = preview([{"system": "Kısa yaz.", "messages": turns}])
    assert found["text"].startswith("<|im_start|>system\nKısa yaz.\n\nTürkçe yaz.<|im_end|>")


def test_reasoning_is_learnt_where_the_template_shows_it_and_else_reported(models, preview, caplog):
    rows = [{"messages": [say("user", "3 kere 4?"), say("assistant", "12.", reasoning_content="Üç tane dört.")]}]
    assert "Üç tane dört." in preview(rows, models["thinking"])[0]["learnt"][0]
    with caplog.at_level("INFO", "papagan_training"):
        assert preview(rows)[0]["learnt"] == ["12.<|im_end|>"]
    assert "1 with reasoning that is not learnt" in caplog.text


def test_every_answer_follows_the_prompt_that_is_served(models, tmp_path):
    turns = [
        say("user", "su"),
        say("assistant", "çay", reasoning_content="ev"),
        say("user", "yol"),
        say("assistant", "dağ"),
    ]
    job = sft_job(str(models["thinking"]), [write_rows(tmp_path / "d.jsonl", [{"messages": turns}])], SftSettings())
    prompts = [each.ids[: each.prompt_length].tolist() for each in examples_of(job.objective.lessons)]
    assert prompts == [job.assets.template.prompt(as_messages(turns[:n])) for n in (1, 3)]


def test_the_end_token_of_a_chatml_base_model_is_stored(models, tmp_path):
    job = sft_job(str(models["chatml"]), [write_rows(tmp_path / "d.jsonl", [GOOD])], SftSettings())
    end = job.assets.tokenizer.control["<|im_end|>"]
    assert end != job.assets.tokenizer.eos_id and end in job.assets.end_ids and end in job.tuning.token_ids


def test_a_workbook_is_learnt_as_it_is_shown(tmp_path, preview):
    book = openpyxl.Workbook()
    for row in [["Soru", "Cevap"], ["Kaç?", 49.9], ["Ne kadar?", None], ["Gizli?", "Sır."]]:
        book.active.append(row)
    book.active["B2"].number_format = '#,##0.00 "₺"'
    book.active.merge_cells("B2:B3")
    book.active.row_dimensions[4].hidden = True
    hidden = book.create_sheet()
    hidden.sheet_state = "hidden"
    for row in [["Soru", "Cevap"], ["Eski?", "Yanlış."]]:
        hidden.append(row)
    book.save(tmp_path / "t.xlsx")
    assert [each["learnt"] for each in preview(tmp_path / "t.xlsx")] == [["49,90 ₺<|im_end|>"]] * 2


@pytest.mark.parametrize(
    "row",
    [
        {
            "tools": [{"type": "function", "function": WEATHER}],
            "messages": [
                say("user", "Hava?"),
                say(
                    "assistant", None, tool_calls=[{"id": "a", "function": {"name": "hava", "arguments": '{"il": 6}'}}]
                ),
                say("tool", "yağmur", tool_call_id="a"),
                say("assistant", "Islak."),
            ],
        },
        {
            "tools": json.dumps([WEATHER]),
            "conversations": [
                {"from": "human", "value": "Hava?"},
                {"from": "function_call", "value": '{"name": "hava", "arguments": {"il": 6}}'},
                {"from": "observation", "value": "yağmur"},
                {"from": "gpt", "value": "Islak."},
            ],
        },
    ],
)
@pytest.mark.parametrize("name", ["chatml", "thinking"])
def test_calls_are_learnt_and_their_results_only_read(models, preview, tmp_path, row, name):
    found = preview([row], models[name])
    call, answer = (part for each in found for part in each["learnt"])
    assert '"hava"' in call and '"il": 6' in call and "Islak." in answer and "yağmur" not in call + answer
    job = sft_job(str(models[name]), [str(tmp_path / "d.jsonl")], SftSettings())
    first = next(examples_of(job.objective.lessons))
    served = job.assets.template.prompt([Message("user", "Hava?")], tools=as_tools([WEATHER]))
    assert first.ids[: first.prompt_length].tolist() == served and "Hava durumu" in found[0]["text"]


def test_every_row_of_a_large_sheet_is_taught(tiny_model, tmp_path):
    rows = [{"soru": f"{n}", "cevap": f"{n}."} for n in range(520)]
    objective = sft_job(str(tiny_model), [write_rows(tmp_path / "d.jsonl", rows)], SftSettings()).objective
    taught = {row for step in range(1, objective.epoch_steps + 1) for row in objective.rows_of_step(step)}
    assert len(taught) == len(rows)
