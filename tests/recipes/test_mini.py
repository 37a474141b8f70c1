"""The shipped model, and the places that name it as a demonstration."""

import json

import pytest

import papagan
from papagan.checkpoint.locate import FIRST_MINI, MINI, locate
from papagan.formats.folder.config import read_config
from papagan_training.common.checkpoints import best_checkpoint, checkpoint_source
from papagan_training.common.digests import fingerprint
from papagan_training.common.find_tokenizer import find_tokenizer
from papagan_training.recipes.settings import load_recipe
from papagan_training.train.settings import SftSettings
from papagan_training.train.sft import sft
from tests.server.harness import command, wait_for


def test_serve_with_no_model_chats_offline_and_says_that_it_is_a_demonstration(tmp_path):
    with command(tmp_path / "log", env={"HF_HUB_OFFLINE": "1", "PAPAGAN_MODEL": ""}) as client:
        wait_for(lambda: "Ready." in (tmp_path / "log").read_text(encoding="utf-8"), 120)
        (choice,) = client.chat([{"role": "user", "content": "Sen kimsin?"}], max_tokens=200)["choices"]
        model = client.get("/v1/models").json()["data"][0] | client.get("/health").json()
    assert "Papağan" in choice["message"]["content"]
    assert (choice["finish_reason"], model["id"]) == ("stop", "mini")
    assert "no reliable knowledge" in (tmp_path / "log").read_text(encoding="utf-8")
    assert model["demonstration"]


def test_answers_end_by_themselves():
    questions = ["Selam, ne haber?", "Ay neden parlar?", "Bana bir masal anlatsana.", "Yarın ne giyeyim?", "asdf"]
    with papagan.load("mini", device="cpu", threads=1) as model:
        prompts = [model.chat_prompt(question) for question in questions] * 8
        results = model.run([model.request(ids, max_tokens=200, seed=n) for n, ids in enumerate(prompts)])
    assert sum(result.finish == "stop" for result in results) >= 0.95 * len(results)


def test_it_is_small_and_is_what_its_recipe_describes():
    recipe, config = load_recipe("mini", options={"data": "data"}), read_config(MINI)
    assert sum(path.stat().st_size for path in MINI.iterdir()) < 30e6
    assert config.context == recipe.pretrain.context >= 1024
    assert (config.width, config.vocab_size) == (recipe.pretrain.model.width, recipe.tokenizer.vocab_size)
    card = (MINI / "README.md").read_text(encoding="utf-8")
    assert f"| Steps run | {recipe.pretrain.steps:,} |" in card
    credited = {source.name for source in recipe.card.sources if source.origin in card}
    assert credited == {name.rpartition("/")[2].partition(".")[0] for name in recipe.text + recipe.chat}
    assert not set(recipe.eval.text) & set(recipe.text)


@pytest.mark.parametrize("find", [locate, find_tokenizer])
def test_another_folder_called_mini_does_not_hide_it(tmp_path, monkeypatch, find):
    monkeypatch.chdir(tmp_path)
    assert find("mini") == MINI
    (tmp_path / "mini").mkdir()
    assert locate("mini") == MINI


def test_adapters_that_0_1_0_trained_on_its_mini_still_open(tmp_path):
    assert fingerprint(FIRST_MINI) == "ab0d8038b8f1cede9e2366adf90cb2a5"
    rows, run = tmp_path / "rows.csv", tmp_path / "run"
    rows.write_text("soru,cevap\nSelam,Merhaba\n", encoding="utf-8")
    sft("mini-0.1", [str(rows)], run, SftSettings(epochs=1, keep_skills=0, compare=False, device="cpu"))
    (record,) = (path for path in best_checkpoint(run).path.glob("*.json") if b'"fingerprint"' in path.read_bytes())
    stored = json.loads(record.read_bytes())
    stored["base"] |= {"name": "mini", "folder": str(MINI)}  # as that release named its base
    record.write_text(json.dumps(stored), encoding="utf-8")
    assert checkpoint_source(run).config == read_config(FIRST_MINI) != read_config(MINI)
