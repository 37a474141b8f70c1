"""A second run does exactly what has changed, and loses nothing."""

import json
import os
import shutil
import signal

import pytest

from papagan.errors import PapaganError
from papagan_training.recipes.run import look_ahead, run_recipe
from papagan_training.recipes.settings import load_recipe
from papagan_training.recipes.workspace import STATE, Workspace
from papagan_training.train.loop import Interrupted
from papagan_training.train.trainer import Trainer
from tests.corpus.prose import prose
from tests.recipes.common import SMALL, ran, write_inputs


def recipe(home, *changes):
    options = {"text": [str(home / "notes")], "chat": [str(home / "questions.csv")]}
    return load_recipe("tiny", [*SMALL, "eval=null", "samples=[]", "export.gguf=[]", *changes], options)


def run(home, *changes, until=None):
    return ran(run_recipe(recipe(home, *changes), home / "run", until))


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = write_inputs(tmp_path_factory.mktemp("finished"))
    assert run(folder) == ["clean", "tokenizer", "pack", "pretrain", "sft", "export", "card", "report"]
    return folder


@pytest.fixture
def home(finished, tmp_path):
    """A copy, so every test also shows that paths and file times decide nothing."""
    return shutil.copytree(finished, tmp_path / "home", copy_function=shutil.copyfile)


def test_where_the_work_is_done_redoes_no_work(home):
    changes = ("pretrain.device=cpu", "pretrain.checkpoints.keep=5", "sft.micro_batch_tokens=64", "clean.workers=2")
    assert run(home, *changes, until="card") == []


def test_new_conversations_redo_tuning_and_keep_the_old_model(home):
    before = weights(home / "run/sft")
    with (home / "questions.csv").open("a", encoding="utf-8") as file:
        file.write("Nasılsın?;İyiyim.\n")
    due = look_ahead(recipe(home), home / "run").due
    assert (due["pretrain"], due["sft"], due["export"]) == (None, "chat changed", "if sft gives something new")
    assert run(home) == ["sft", "export", "card", "report"]
    assert weights(home / "run/superseded/sft-1") == before != weights(home / "run/sft")
    assert any((home / "run/superseded/sft-1/checkpoints").iterdir())


def test_going_back_to_earlier_settings_brings_their_run_back(home):
    before = weights(home / "run/pretrain")
    assert run(home, "pretrain.seed=1", until="pretrain") == ["pretrain"]
    assert weights(home / "run/pretrain") != before
    assert run(home, until="card") == []
    assert weights(home / "run/pretrain") == before
    assert [path.name for path in (home / "run/superseded").iterdir()] == ["pretrain-2"]


def test_of_several_earlier_runs_the_right_one_is_brought_back(home):
    assert [run(home, f"pretrain.seed={seed}", until="pretrain") for seed in (1, 2, 0)] == [["pretrain"]] * 2 + [[]]


@pytest.mark.parametrize(("seed", "taken"), [(0, True), (1, False)])
def test_a_run_that_was_started_by_hand_is_taken_if_its_settings_are_the_recipes(home, seed, taken):
    space = Workspace(home / "run")
    del space.state.stages["pretrain"]
    space.save()
    run(home, f"pretrain.seed={seed}", until="pretrain")
    assert (home / "run/superseded").exists() != taken


def test_an_edit_that_keeps_a_files_size_is_noticed(home):
    run(home, until="clean")
    note = home / "notes/not 0.txt"
    note.write_bytes(note.read_bytes().replace(b".", b"!"))
    assert run(home, until="clean") == ["clean"]


def test_a_stage_that_gives_the_same_result_spares_the_later_ones(home):
    assert run(home, "tokenizer.sample=6MB", until="sft") == ["tokenizer"]
    shutil.rmtree(home / "run/shards")
    assert run(home, until="sft") == ["tokenizer", "pack"]
    assert run(home, "clean.min_chars=11", until="sft")[0] == "clean"
    assert not (home / "run/superseded").exists()


def test_new_text_redoes_everything(home):
    (home / "notes/yeni.txt").write_text(prose(99), encoding="utf-8")
    assert run(home, until="pretrain") == ["clean", "tokenizer", "pack", "pretrain"]


def test_what_a_user_wrote_in_the_folder_is_never_lost(home):
    (home / "run/model/README.md").write_text("benim kartım", encoding="utf-8")
    (home / "run/shards/notes.txt").write_text("benim notum", encoding="utf-8")
    assert run(home, until="card") == []
    assert run(home, "card.license=mit", until="card") == ["card"]
    assert run(home, "pack.validation=0.2", until="pack") == ["pack"]
    assert (home / "run/superseded/card-1.md").read_text(encoding="utf-8") == "benim kartım"
    assert (home / "run/superseded/pack-1/notes.txt").read_text(encoding="utf-8") == "benim notum"


def test_cleaned_text_that_a_user_edited_is_never_lost(home):
    part = next((home / "run/clean/kept").iterdir())
    part.write_bytes(b"mine")
    assert run(home, until="pack")[0] == "clean"
    assert (home / "run/superseded/clean-1/kept" / part.name).read_bytes() == b"mine" != part.read_bytes()


def test_without_conversations_the_chat_model_is_set_aside_for_a_base_model(home):
    assert run(home, "chat=[]", "samples=['<b>Dün']") == ["samples", "export", "card", "report"]
    assert not (home / "run/sft").exists()
    assert not (home / "run/model/chat_template.jinja").exists()
    page = (home / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Dün" in page
    assert "<b>Dün" not in page


def test_a_stopped_run_goes_on_to_the_same_weights(home, finished, monkeypatch):
    shutil.rmtree(home / "run/pretrain")
    steps, step = [], Trainer.step

    def counted(self, number):
        steps.append(number)
        if steps == [1, 2]:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number)

    monkeypatch.setattr(Trainer, "step", counted)
    with pytest.raises(Interrupted):
        run(home)
    assert run(home, until="card") == ["pretrain"]
    assert steps == [1, 2, 3, 4]
    assert weights(home / "run/pretrain") == weights(finished / "run/pretrain")


def test_a_run_inside_its_input_folder_does_not_read_itself(home):
    out = home / "notes/run"
    for expected in (["clean", "tokenizer"], []):
        result = run_recipe(recipe(home), out, "tokenizer")
        assert ran(result) == expected
        assert result["stages"]["clean"]["result"]["input"]["rows"] == 24


def test_a_model_to_go_on_from_brings_its_tokenizer(home, finished):
    result = run_recipe(recipe(home, f"pretrain.init={finished}/run/model"), home / "more", "pretrain")
    assert ran(result) == ["clean", "pack", "pretrain"]


def test_several_processes_train_together(home, capfd):
    assert run(home, "processes=2", "pretrain.batch_tokens=512", until="pretrain") == ["pretrain"]
    assert json.loads((home / "run/pretrain/result.json").read_text(encoding="utf-8"))["tokens"] == 4 * 512
    assert "2 processes on cpu" in capfd.readouterr().err


def test_a_folder_that_is_not_ours_or_is_in_use_is_refused(home):
    with pytest.raises(PapaganError, match="did not write"):
        run_recipe(recipe(home), home / "notes")
    with Workspace(home / "run").held(), pytest.raises(PapaganError, match="Another `papagan train`"):
        run(home)
    (home / "run" / STATE).write_text('{"version": 2}', encoding="utf-8")
    with pytest.raises(PapaganError, match="newer Papağan"):
        run(home)


def test_conversations_are_masked_but_for_the_firm_s_own_contacts(home):
    with (home / "questions.csv").open("a", encoding="utf-8") as file:
        file.write("Beni 0532 123 45 67'den arayın, ali@ornek.com;Bizi 0212 555 01 01'den arayın.\n")
    result = run_recipe(recipe(home, "keep_contacts=['02125550101']"), home / "run")
    assert result["stages"]["sft"]["result"]["masked"] == {"tel": 1, "email": 1}
    assert "1 tel, 1 email" in (home / "run/report.html").read_text(encoding="utf-8")
    (copy,) = (home / "run/.masked-chat").rglob("*.jsonl")
    assert list(json.loads((home / "run/sft/run.json").read_bytes())["data"]["files"]) == [str(copy)]
    turns = json.loads(copy.read_bytes().splitlines()[-1])["messages"]
    assert [turn["content"] for turn in turns] == [
        "Beni <|tel|>'den arayın, <|email|>",
        "Bizi 0212 555 01 01'den arayın.",
    ]
    assert run(home, "keep_contacts=['02125550101']") == []
    assert run(home, "mask_chat=false", until="sft") == ["sft"] and not copy.exists()


@pytest.mark.parametrize("name", ["faq", "tiny"])
def test_a_recipe_starts_from_a_model_and_needs_no_text(home, tiny_model, name):
    options = {"base": str(tiny_model), "chat": [str(home / "questions.csv")]}
    own = load_recipe(name, ["sft.epochs=1", "sft.keep_skills=0", "eval=null", "samples=[]", "export.gguf=[]"], options)
    assert not own.sft.full and own.sft.optimizer.lr is None
    assert ran(run_recipe(own, home / "tuned")) == ["sft", "export", "card", "report"]
    assert 'id="comparison"' in (home / "tuned/report.html").read_text(encoding="utf-8")
