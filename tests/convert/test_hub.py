import json
import re
import shutil
import threading
from dataclasses import asdict

import pytest
import torch
from huggingface_hub import ModelCard, constants, hf_api
from typer.testing import CliRunner

from papagan.checkpoint.folder import load_model
from papagan.checkpoint.locate import locate
from papagan.cli import build_app
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.gguf.writer import write_gguf
from papagan_training.convert.push import PushSettings, push
from papagan_training.evaluate.run import evaluate
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.train.dpo import dpo
from papagan_training.train.settings import DpoSettings
from tests import tiny
from tests.convert import homemade
from tests.convert.hub import TOKEN, Hub


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hub")}
    settings |= {"HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False, "HF_TOKEN_PATH": str(tmp_path / "token")}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_push_is_private_holds_only_the_model_and_loads_again(hub, tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    for name in (".env", "notes.txt", "optimizer-00001-of-00001.safetensors"):
        (folder / name).write_text("secret", encoding="utf-8")
    write_gguf(folder, tmp_path / "small.gguf")
    upload = push(folder, "me/model", PushSettings(gguf=[tmp_path / "small.gguf"]))
    assert hub.private["me/model"]
    assert {name: len(data) for name, data in hub.repos["me/model"].items()} == upload.files
    assert {"README.md", "small.gguf", "tokenizer.json"} < set(upload.files)
    assert b"secret" not in hub.repos["me/model"].values()
    fetched, original = (load_model(each).state_dict() for each in (locate("me/model"), folder))
    assert all(torch.equal(fetched[name], original[name]) for name in original)
    assert locate("me/model:small.gguf").read_bytes() == (tmp_path / "small.gguf").read_bytes()


def test_a_public_repository_needs_public(hub, tiny_model, tiny_neox):
    push(tiny_model, "me/model", PushSettings(public=True))
    before = dict(hub.repos["me/model"])
    with pytest.raises(PapaganError, match="exists and is public"):
        push(tiny_neox, "me/model")
    assert (hub.private["me/model"], hub.repos["me/model"]) == (False, before)


def test_an_earlier_models_files_do_not_linger(hub, tiny_model, tiny_neox):
    push(tiny_model, "me/model")
    hub.repos["me/model"]["notes.md"] = b"mine"
    assert push(tiny_neox, "me/model").removed == ["chat_template.jinja"]
    assert hub.repos["me/model"]["notes.md"] == b"mine"
    assert read_assets(locate("me/model")).template is None


def test_a_folders_own_card_goes_as_it_is(hub, tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "made" / "model")
    (folder / "README.md").write_text("# Papağan\n\nCredits.\n", encoding="utf-8")
    push(tmp_path / "made", "me/model")
    assert hub.repos["me/model"]["README.md"] == (folder / "README.md").read_bytes()
    with pytest.raises(PapaganError, match="fill a generated card"):
        push(folder, "me/model", PushSettings(license="mit"))


def test_faults_are_named(hub, tiny_model, monkeypatch):
    with pytest.raises(PapaganError, match="OWNER/model"):
        push(tiny_model, "model")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(PapaganError, match="token may write to me"):
        push(tiny_model, "me/model")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(PapaganError, match="hf auth login"):
        push(tiny_model, "me/model")
    assert not hub.repos


def test_a_dry_run_lists_the_files_and_sends_nothing(hub, tiny_model):
    result = CliRunner().invoke(build_app(["push"]), ["push", str(tiny_model), "me/model", "--dry-run"])
    assert "model.safetensors" in result.output
    assert "No record of its training" in result.output
    assert "would be private" in result.output
    assert not hub.requests


def test_the_card_tells_both_runs_and_the_scores(tmp_path, tuned_run):
    (tmp_path / "text.txt").write_text(" ".join(tiny.sentences(5)), encoding="utf-8")
    report = evaluate(
        EvalSettings(models=[str(tuned_run / "model")], tasks=["perplexity"], data=[str(tmp_path / "text.txt")])
    )
    (tmp_path / "scores.json").write_text(json.dumps(report), encoding="utf-8")
    settings = PushSettings(dry_run=True, scores=[tmp_path / "scores.json"], license="apache-2.0", language=["tr"])
    card = ModelCard(push(tuned_run, "me/model", settings).card)
    assert (card.data.license, card.data.language, card.data.base_model) == ("apache-2.0", ["tr"], None)
    pretrained = json.loads((tuned_run.parent / "pretrain" / "result.json").read_text(encoding="utf-8"))
    for fact in (
        "LoRA of rank 16 on q, k, v, o",
        "| sorular.csv | 8 |",
        "| haberler |",
        r"| a\|\<b\> |",
        "| Tokens seen | 256 |",
        f"| Validation loss | {pretrained['validation_loss']:.4g} |",
        f"| bits_per_character | {report['results'][0]['metrics']['bits_per_character']['value']:.4g} |",
        "at most 64 tokens",
    ):
        assert fact in card.text
    assert str(tuned_run.parent) not in card.content
    with pytest.raises(PapaganError, match="holds no scores of"):
        push(tuned_run.parent / "pretrain", "me/base", settings)


def test_the_card_of_a_model_tuned_on_preferences(tmp_path, tuned_run):
    rows = [{"prompt": text, "chosen": "Evet.", "rejected": "Hayır."} for text in tiny.sentences(4)]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    dpo(str(tuned_run / "model"), [str(tmp_path / "pairs.jsonl")], tmp_path / "dpo", DpoSettings(epochs=1))
    card = push(tmp_path / "dpo", "me/model", PushSettings(dry_run=True)).card
    assert re.findall("### (.+)", card) == ["Pretraining", "Tuning on conversations", "Tuning on preferences"]
    assert "| DPO's beta | 0.1 |" in card and "| pairs.jsonl | 4 |" in card


def test_the_published_model_by_its_alias(hub, tmp_path, default_tokenizer, trained):
    """With no config.json and a tokenizer under another name; its large GGUF is not fetched."""
    state = homemade.renamed(trained.state_dict(), *homemade.BLOCKS)
    saved = {"config": asdict(homemade.Config())}
    folder = homemade.save(tmp_path / "m", default_tokenizer, state, pickled=saved, tokenizer_name="turkish.model")
    repo = "SutskeverFanBoy/papagan_1.3b"
    hub.repos[repo] = {path.name: path.read_bytes() for path in folder.iterdir()} | {"papagan-f16.gguf": b"5 GB"}
    found = locate("papagan-1.3b")
    assert read_assets(found).template is not None
    assert not any("gguf" in path for path in hub.requests)
    constants.HF_HUB_OFFLINE = True
    assert locate("papagan-1.3b") == found
