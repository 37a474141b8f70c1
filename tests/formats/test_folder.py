"""Loading is strict, and says what is wrong."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import papagan
from papagan.backends.capacity import choose_pages
from papagan.checkpoint.folder import load_model
from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import read_assets
from papagan.formats.folder.arrays import read_arrays
from papagan.formats.folder.config import read_config
from papagan.options import Options

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_weights(folder, changes):
    weights = load_file(folder / "model.safetensors") | changes
    save_file({k: v.clone() for k, v in weights.items() if v is not None}, folder / "model.safetensors")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | changes), encoding="utf-8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({UP: None}, f"{UP} is missing"),
        ({"model.extra.weight": torch.zeros(2)}, "model.extra.weight is not part"),
        ({UP: torch.zeros(3, 64)}, rf"{UP} has shape \[3, 64\], not \[128, 64\]"),
        ({UP: torch.zeros(128, 64, dtype=torch.int8)}, "not a float type"),
        ({"lm_head.weight": torch.zeros(512, 64)}, "lm_head.weight differs"),
    ],
)
def test_a_wrong_weight_is_named(folder, changes, message):
    edit_weights(folder, changes)
    with pytest.raises(PapaganError, match=message):
        load_model(folder)


@pytest.mark.parametrize("model", ["tiny_model", "tiny_neox"])
def test_arrays_come_in_the_models_order_and_only_mapped_ones_follow_the_file(request, tmp_path, model):
    folder = shutil.copytree(request.getfixturevalue(model), tmp_path / "model")
    config, expected = read_config(folder), load_model(folder).state_dict()
    own, mapped = dict(read_arrays(folder, config)), dict(read_arrays(folder, config, mapped=True))
    assert list(own) == list(mapped) == list(expected)
    assert all((mapped[name] == weight.numpy()).all() for name, weight in expected.items())
    with (folder / "model.safetensors").open("r+b") as file:
        file.write(bytes((folder / "model.safetensors").stat().st_size))
    assert all((own[name] == weight.numpy()).all() for name, weight in expected.items())


def test_finding_and_reading_a_folder_imports_nothing_heavy(tiny_model):
    script = (
        "import sys; from papagan.checkpoint.locate import locate; locate(sys.argv[1])\n"
        "assert not {'numpy', 'huggingface_hub', 'tokenizers'} & sys.modules.keys()\n"
        "import papagan.formats.adapter, papagan.model.frequencies; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tiny_model], check=True)


def test_rotary_tables_and_a_copy_of_the_tied_head_are_passed_over(folder, tiny_model):
    embedding = load_model(tiny_model).embed.weight.data
    edit_weights(folder, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8), "lm_head.weight": embedding})
    assert load_model(folder).state_dict().keys() == load_model(tiny_model).state_dict().keys()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_any_float_type_loads(folder, dtype):
    stored = load_file(folder / "model.safetensors")[UP].to(dtype)
    edit_weights(folder, {UP: stored})
    assert torch.equal(load_model(folder, torch.float32).blocks[1].mlp.up.weight, stored.float())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_scaling": {"type": "longrope", "factor": 2}}, "RoPE scaling 'longrope'"),
        ({"auto_map": {"AutoModelForCausalLM": "own.MyModel"}, "architectures": ["MyModel"]}, "own code .MyModel"),
        ({"rope_theta": float("nan")}, "rope_theta must be a positive number, not nan"),
        ({"rope_scaling": {"type": "linear", "factor": "2"}}, "factor must be a positive number, not '2'"),
        ({"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "gpt2"}, "gpt2.*GGUF"),
        ({"num_attention_heads": 0}, "heads must be a positive"),
    ],
)
def test_a_feature_that_we_lack_is_named(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(PapaganError, match=message):
        papagan.load(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.model", "generation_config.json"])
def test_a_cut_off_file_is_named(folder, name):
    data = (folder / name).read_bytes()
    (folder / name).write_bytes(data[: len(data) // 2 + 1])
    with pytest.raises(PapaganError, match=name):
        papagan.load(folder)


def test_files_saved_on_windows_load_alike(folder, tiny_model):
    for name in ("config.json", "generation_config.json", "chat_template.jinja"):
        text = (folder / name).read_text(encoding="utf-8")
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_model(folder).config == load_model(tiny_model).config
    assert read_assets(folder).template.source == read_assets(tiny_model).template.source


def test_the_folder_of_a_run_stands_for_its_model_and_an_adapter_is_told_how_to_become_one(folder):
    assert locate(folder.parent) == folder
    (adapter := folder.with_name("adapter")).mkdir()
    (adapter / "adapter_config.json").touch()
    with pytest.raises(PapaganError, match="convert BASE OUT --adapter"):
        locate(adapter)


def test_sampling_defaults_come_from_the_folder(folder):
    assert (read_assets(folder).defaults.temperature, read_assets(folder).defaults.top_k) == (0.7, 40)
    edit_json(folder / "generation_config.json", top_p=0.9, dry_multiplier=0.8, eos_token_id=[2, 5])
    assets = read_assets(folder)
    assert (assets.defaults.top_p, assets.defaults.dry_multiplier, assets.end_ids) == (0.9, 0.8, {2, 5})


def test_a_base_model_completes_and_says_why_it_cannot_chat(tiny_neox, tmp_path):
    with papagan.load(tiny_neox) as model:
        assert model.complete("Bugün", max_tokens=8, temperature=0)
        with pytest.raises(RequestError, match="no chat template"):
            model.chat("Selam")
    (tmp_path / "t.jinja").write_text("{{ bos_token }}S: {{ messages[0].content }}", encoding="utf-8")
    with papagan.load(tiny_neox, chat_template=str(tmp_path / "t.jinja")) as model:
        assert model.chat_prompt("Selam") == [1, *model.tokenizer.encode("S: Selam")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:63"}, "cuda:63 was asked for"),
        ({"device": "tpu"}, "not 'tpu'"),
        ({"max_context": 257}, "more than this model's 256"),
        ({"max_context": 200, "cache_tokens": 100}, "one whole context"),
        ({"cache_tokens": 10**12}, "Lower --cache-tokens to"),
    ],
)
def test_an_impossible_option_says_what_to_change(tiny_model, options, message):
    with pytest.raises(PapaganError, match=message):
        papagan.load(tiny_model, **options)


def test_the_cache_takes_what_the_gpu_has_left_and_no_more():
    assert choose_pages(2048, 196_608, Options(), gpu_bytes=70 * 10**9) == 64 * 2048 // 16
    assert choose_pages(2048, 196_608, Options(), gpu_bytes=196_608 * 16 * 200) == 200
    with pytest.raises(PapaganError, match="Lower --max-context to 1584, or raise --gpu-memory"):
        choose_pages(2048, 196_608, Options(), gpu_bytes=196_608 * 16 * 100)
