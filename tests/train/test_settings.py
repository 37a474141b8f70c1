"""Settings, presets and the two commands."""

import json

import pytest

from papagan.errors import PapaganError
from papagan.model.config import PRESETS
from papagan_training.train import cli, report
from papagan_training.train.pretrain import new_config, pretrain_job
from papagan_training.train.settings import PretrainSettings, SftSettings, load_settings
from tests.train.common import SMALL, invoke, rows, small, write_rows


@pytest.mark.parametrize(
    ("name", "vocabulary", "sequences", "billions"),
    [
        ("papagan-1.3b", 32_000, 32, 0.98),
        ("polyglot-ko-1.3b", 30_003, 1024, 213.9),
        ("polyglot-ko-3.8b", 30_003, 1024, 220.2),
        ("polyglot-ko-5.8b", 30_003, 256, 167.8),
    ],
)
def test_presets_have_the_published_shapes_and_sizes(name, vocabulary, sequences, billions):
    settings = load_settings(PretrainSettings, name)
    assert new_config(settings.model, vocabulary, settings.context) == PRESETS[name]
    assert settings.batch_tokens == sequences * 2048
    assert settings.steps * settings.batch_tokens / 1e9 == pytest.approx(billions, rel=0.01)


def test_a_file_overrides_its_preset_and_the_command_line_both(tmp_path):
    (tmp_path / "s.yaml").write_bytes(
        b"\xef\xbb\xbfpreset: papagan-1.3b\r\ntokens: 25e9\r\noptimizer: {lr: 1e-3, clip: 2}\r\n"
    )
    settings = load_settings(PretrainSettings, str(tmp_path / "s.yaml"), ["optimizer.clip=3", "weights.a.txt=0.5"])
    assert (settings.tokens, settings.steps, settings.schedule.warmup) == (25_000_000_000, None, 500)
    assert (settings.optimizer.name, settings.optimizer.lr, settings.optimizer.clip) == ("adamw", 1e-3, 3)
    assert settings.weights == {"a.txt": 0.5}
    assert PretrainSettings.model_validate(settings.model_dump()) == settings
    assert load_settings(PretrainSettings, str(tmp_path / "s.yaml"), [], {"steps": 7, "init": None}).tokens is None
    tuning = load_settings(SftSettings, None, ["optimizer.lr=1", "lora.targets=q,v", "replay.weights.a.txt=2"])
    assert (tuning.optimizer.lr, tuning.lora.targets, tuning.replay.weights) == (1, ("q", "v"), {"a.txt": 2})


@pytest.mark.parametrize(
    ("text", "assignments", "message"),
    [
        ("optimiser: {lr: 1}", [], "no setting optimiser. Did you mean optimizer"),
        ("", ["lr=1"], "no setting lr. Did you mean optimizer.lr"),
        ("", ["model.widht=64"], "Did you mean model.width"),
        ("", ["steps=0"], "steps should be greater than or equal to 1, not 0"),
        ("", ["steps=yes"], "steps should be a number"),
        ("", ["optimizer.lr=0,001"], "such as 16, 0.5 or 1e-3, not '0,001'"),
        ("", ["optimizer.lr=.nan"], "optimizer.lr should be"),
        ("", ["optimizer=muon"], "optimizer should hold"),
        ("", ["steps"], "KEY=VALUE"),
        ("steps: 2\nepochs: 2", [], "only one of"),
        ("preset: papagan-7b", [], "preset is one of"),
        ("model: {layers: 2}\nmodel: {width: 64}", [], "model is given twice"),
        ("model:\n\tlayers: 2", [], "s.yaml, line 2 is not valid YAML"),
        ("- steps", [], "key: value"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, assignments, message):
    (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(PapaganError, match=message):
        load_settings(PretrainSettings, str(tmp_path / "s.yaml"), assignments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_tokens": 100}, "multiple of the context"),
        ({"short_windows": {"context": 5}}, "must divide"),
        ({"model": {"rotary_fraction": 0.5}}, "cannot record"),
        ({"weights": {"laws": 1}}, "the sources are: words"),
        ({"init": "model.gguf"}, "cannot be trained"),
    ],
)
def test_settings_that_do_not_fit_together(shards, changes, message):
    with pytest.raises(PapaganError, match=message):
        pretrain_job(shards, small(**changes))


def test_a_dry_run_prints_the_plan_and_writes_nothing(shards, tmp_path):
    printed = invoke(cli.pretrain, shards, "--config", "papagan-1.3b", "--out", tmp_path / "run", "--dry-run")
    assert f"{1_279_887_360 - (32_000 - 512) * 2048:,}" in printed and "15,000 (983,040,000 tokens)" in printed
    assert "Memory" in printed and "Time" in printed and not any(tmp_path.iterdir())


def test_the_commands(shards, tmp_path, monkeypatch):
    monkeypatch.setattr("papagan_training.train.loop.plot_curves", report.plot_curves)
    (tmp_path / "s.yaml").write_text(json.dumps(SMALL), encoding="utf-8")
    base = tmp_path / "base"
    result = json.loads(
        invoke(
            cli.pretrain, shards, "--config", tmp_path / "s.yaml", "--out", base, "--steps", 4, "--lr", 0.01, "--json"
        )
    )
    assert (result["steps"], result["tokens"], result["model"]) == (4, 1024, str(base / "model"))
    assert max(row["lr"] for row in rows(base)) == 0.01 and {"mfu", "tokens_per_second", "perplexity"} < set(
        rows(base)[-1]
    )
    assert (base / "curves.png").read_bytes().startswith(b"\x89PNG")
    data = write_rows(tmp_path / "d.jsonl", [{"başlık": "su", "metin": "çay"}])
    columns = ["--question-column", "başlık", "--answer-column", "metin"]
    printed = invoke(cli.sft, base / "model", data, "--out", tmp_path / "chat", "--epochs", 2, *columns)
    assert "Trained for 2 steps" in printed and f"papagan serve {tmp_path / 'chat/model'}" in printed
