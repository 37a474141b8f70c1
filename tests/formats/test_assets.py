"""A model's assets are written as they were read."""

import json
from dataclasses import replace

import pytest
import transformers

from papagan.errors import PapaganError
from papagan.files import read_json, write_json
from papagan.formats.assets import read_assets, write_assets
from tests.text.models import TEMPLATES, write_folder

GENERATION = {"do_sample": False, "top_k": -1, "temperature": 0.6, "max_new_tokens": 77, "eos_token_id": 1, "x": [1]}
NAMED = {"default": TEMPLATES["chatml"], "tool_use": TEMPLATES["thinking"]}


@pytest.fixture
def source(tmp_path):
    folder = write_folder(tmp_path / "source", [{"name": name, "template": text} for name, text in NAMED.items()])
    write_json(folder / "generation_config.json", GENERATION)
    (tmp_path / "out").mkdir()
    return folder


def test_generation_fields_and_named_templates_are_carried_through(source, tmp_path):
    assets = read_assets(source)
    assert (assets.defaults.top_k, assets.defaults.temperature) == (0, 0.6)
    write_assets(tmp_path / "out", assets)
    assert read_json(tmp_path / "out" / "generation_config.json") == GENERATION
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == NAMED
    assert read_assets(tmp_path / "out").named_templates == assets.named_templates


def test_changed_defaults_are_written_over_the_rest(source):
    assets = read_assets(source)
    changed = replace(assets, defaults=assets.defaults.but(top_p=0.5)).generation_config()
    assert changed == GENERATION | {"top_p": 0.5, "do_sample": True}


def test_an_adapter_brings_its_generation_config_without_a_tokenizer(source, tmp_path):
    write_json(tmp_path / "out" / "generation_config.json", {"temperature": 0.2, "eos_token_id": [1, 7], "y": 2})
    assets = read_assets(source).with_adapter(tmp_path / "out")
    assert assets.defaults.temperature == 0.2 and 7 in assets.end_ids and assets.template.source == NAMED["default"]
    assert assets.generation_config() == {"temperature": 0.2, "eos_token_id": [1, 7], "y": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("generation_config", {"eos_token_id": "a"}, "eos_token_id"),
        ("generation_config", {"temperature": "a"}, "sampling defaults"),
        ("tokenizer_config", {"chat_template": [1]}, "named templates"),
        ("tokenizer_config", {"chat_template": "{% if"}, "not valid Jinja"),
        ("tokenizer_config", {"chat_template": [{"name": "../a", "template": "a"}]}, "no file can have"),
    ],
)
def test_a_bad_setting_is_named(source, tmp_path, name, content, message):
    (source / f"{name}.json").write_text(json.dumps(content), "utf-8")
    with pytest.raises(PapaganError, match=message):
        write_assets(tmp_path / "out", read_assets(source))
