import json
import subprocess
import sys

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.folder import writer
from papagan.text.messages import as_messages
from papagan_training.convert import checks
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings
from tests import tiny
from tests.convert import homemade
from tests.formats import test_adapter
from tests.test_files import files_limited_to

IDS = torch.randint(400, (1, 40), generator=torch.Generator().manual_seed(0))
CHAT = [
    {"role": "system", "content": "Kısa yaz."},
    {"role": "user", "content": "Merhaba, nasılsın?"},
    {"role": "assistant", "content": "İyiyim."},
    {"role": "user", "content": "İki\nsatır…  ve 🦜"},
]


def hf_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def logits(folder):
    model = load_model(folder, torch.float32).requires_grad_(False)
    return model.logits(model(IDS))


def assert_same_prompt(folder, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False) == expected
    assert read_assets(folder).template.prompt(as_messages(CHAT)) == expected


def test_transformers_gives_the_same_ids_prompt_and_logits_from_shards(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 200_000)
    report = convert(tiny_model, tmp_path / "out")
    assert (report.kind, report.perplexity, report.warnings) == ("float32", None, [])
    assert len(list(report.out.glob("*.safetensors"))) > 1
    torch.testing.assert_close(hf_model(report.out)(IDS).logits, logits(tiny_model), atol=1e-4, rtol=1e-4)
    assert_same_prompt(report.out, read_assets(tiny_model).template.prompt(as_messages(CHAT)))


def test_a_foreign_model_with_a_default_tokenizer_reaches_transformers(tmp_path, default_tokenizer, trained, sp):
    folder = homemade.save(
        tmp_path / "model", default_tokenizer, trained.state_dict(), pickled={"cfg": homemade.Config()}
    )
    out = convert(folder, tmp_path / "out").out
    torch.testing.assert_close(hf_model(out)(IDS).logits, trained(IDS), atol=2e-4, rtol=1e-4)
    first, answer, second = sp.encode(["Kısa yaz.\n\nMerhaba, nasılsın?", "İyiyim.", CHAT[3]["content"]])
    assert_same_prompt(out, [1, 17, *first, 18, *answer, 2, 17, *second, 18])


def test_the_type_is_kept_unless_asked(tmp_path, tiny_neox):
    small = convert(tiny_neox, tmp_path / "small", ConvertSettings(dtype="bfloat16"))
    assert 0 < abs(small.perplexity.change) < 0.02
    again = convert(small.out, tmp_path / "again").out
    assert (again / "model.safetensors").read_bytes() == (small.out / "model.safetensors").read_bytes()
    assert {tensor.dtype for tensor in load_file(again / "model.safetensors").values()} == {torch.bfloat16}


@pytest.mark.parametrize("more", [{}, {"modules_to_save": ["lm_head"]}])
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
def test_an_adapter_is_merged_in_float32_and_cast_once(tmp_path, tiny_model, more):
    base = convert(tiny_model, tmp_path / "base", ConvertSettings(dtype="bfloat16")).out
    torch.manual_seed(0)
    tuned = get_peft_model(hf_model(base), LoraConfig(r=4, lora_alpha=6, target_modules=["q_proj", "up_proj"], **more))
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) / 10
    tuned.save_pretrained(tmp_path / "adapter")
    exact = convert(base, tmp_path / "exact", ConvertSettings(adapter=tmp_path / "adapter", dtype="float32")).out
    torch.testing.assert_close(hf_model(exact)(IDS).logits, tuned(IDS).logits, atol=2e-4, rtol=1e-4)
    own = load_file(
        convert(base, tmp_path / "own", ConvertSettings(adapter=tmp_path / "adapter")).out / "model.safetensors"
    )
    assert all(
        torch.equal(own[key], tensor.bfloat16()) for key, tensor in load_file(exact / "model.safetensors").items()
    )
    with pytest.raises(PapaganError, match="holds only adapters"):
        convert(tmp_path / "adapter", tmp_path / "alone")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_brings_its_added_tokens_and_generation_config(tmp_path, tiny_model):
    base, adapter = convert(tiny_model, tmp_path / "base").out, tmp_path / "adapter"
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<kargo>"])
    tokenizer.add_special_tokens({"pad_token": "<dolgu>"})
    tuned = test_adapter.tuned(base, adapter, added=2, trainable_token_indices=[512, 513])
    tokenizer.save_pretrained(adapter)
    transformers.GenerationConfig(do_sample=True, temperature=0.2, max_new_tokens=77).save_pretrained(adapter)
    out = convert(base, tmp_path / "out", ConvertSettings(adapter=adapter)).out
    ids = transformers.AutoTokenizer.from_pretrained(out)("su<kargo>", return_tensors="pt").input_ids
    assert ids[0].tolist() == read_assets(out).tokenizer.encode_prompt("su<kargo>") and 512 in ids
    torch.testing.assert_close(hf_model(out)(ids).logits, tuned(ids).logits, atol=2e-4, rtol=1e-4)
    generation = transformers.GenerationConfig.from_pretrained(out)
    assert (generation.temperature, generation.max_new_tokens) == (0.2, 77)

    test_adapter.tuned(base, adapter)
    with pytest.raises(PapaganError, match="514 pieces, but the merged model 512"):
        convert(base, tmp_path / "short", ConvertSettings(adapter=adapter))


@pytest.mark.parametrize("with_template", [False, True])
def test_what_we_do_not_use_is_carried_through(tmp_path, tiny_tokenizer, with_template):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, family="mistral")
    config = json.loads((folder / "config.json").read_bytes())
    config |= {
        "sliding_window": 40,
        "pad_token_id": 0,
        "eos_token_id": [2, 5],
        "own_note": {"a": 1},
        "dtype": "float32",
    }
    generation = {"do_sample": False, "num_beams": 2, "max_new_tokens": 77, "eos_token_id": [2, 5]}
    templates = {"default": "{{ messages[0].content }}", "rag": "{{ documents }}"}
    named = {"chat_template": [{"name": name, "template": text} for name, text in templates.items()]}
    for name, value in {"config": config, "generation_config": generation, "tokenizer_config": named}.items():
        (folder / f"{name}.json").write_text(json.dumps(value), encoding="utf-8")
    (folder / "chat_template.jinja").unlink()
    (tmp_path / "t.jinja").write_text("S: {{ messages[0].content }}", encoding="utf-8")
    settings = ConvertSettings(dtype="bfloat16", chat_template=str(tmp_path / "t.jinja") if with_template else None)
    out = convert(folder, tmp_path / "out", settings).out
    assert json.loads((out / "config.json").read_bytes()) == config | dict.fromkeys(
        ("dtype", "torch_dtype"), "bfloat16"
    )
    assert json.loads((out / "generation_config.json").read_bytes()) == generation
    if not with_template:
        assert transformers.AutoTokenizer.from_pretrained(out).chat_template == templates


@pytest.mark.parametrize("name", ["out", "out.gguf"])
def test_of_two_converts_to_one_name_one_fails(tmp_path, tiny_model, tiny_neox, monkeypatch, name):
    def rival_finishes_first(*_):
        monkeypatch.undo()
        convert(tiny_neox, tmp_path / name)

    monkeypatch.setattr(checks, "check_assets", rival_finishes_first)
    with pytest.raises(PapaganError, match="appeared while this was writing"):
        convert(tiny_model, tmp_path / name)
    assert read_assets(tmp_path / name).template is None
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["out", "out.gguf"])
def test_a_disk_that_fills_is_named(tmp_path, tiny_model, name):
    with files_limited_to(100_000), pytest.raises(PapaganError, match=f"no room for .*{name}"):
        convert(tiny_model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_chat_template_is_stored(tmp_path, tiny_neox):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "utf-8")
    out = convert(tiny_neox, tmp_path / "out", ConvertSettings(chat_template=str(tmp_path / "t.jinja"))).out
    text = "".join(f"{m['role']}: {m['content']}\n" for m in CHAT)
    assert_same_prompt(out, read_assets(tiny_neox).tokenizer.encode(text))


def test_a_run_and_its_checkpoints(tmp_path, tuned_run):
    expected = logits(tuned_run / "model")
    assert torch.equal(logits(convert(tuned_run, tmp_path / "run").out), expected)
    adapters = max((tuned_run / "checkpoints").glob("step-*"))
    out = convert(adapters, tmp_path / "step").out
    torch.testing.assert_close(logits(out), expected, atol=1e-5, rtol=1e-5)
    assert read_assets(out).template is not None
    whole = max((tuned_run.parent / "pretrain" / "checkpoints").glob("step-*"))
    out = convert(whole, tmp_path / "whole").out
    assert torch.equal(logits(out), logits(whole))
    assert not list(out.glob("optimizer*"))


@pytest.mark.parametrize(("name", "settings"), [("out", {"dtype": "float16"}), ("out.gguf", {})])
def test_an_overflow_leaves_nothing_behind(tmp_path, tiny_tokenizer, name, settings):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer)
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][0, 0] = 1e6
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(PapaganError, match="too large for"):
        convert(folder, tmp_path / name, ConvertSettings(**settings))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_file_that_reads_back_wrong_is_not_kept(tmp_path, tiny_model, monkeypatch):
    save = writer.save_arrays
    monkeypatch.setattr(writer, "save_arrays", lambda path, shard: save(path, {k: -v for k, v in shard.items()}))
    with pytest.raises(PapaganError, match="did not read back"):
        convert(tiny_model, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("taken", {}, "already exists"),
        ("taken/mine.gguf", {}, "already exists"),
        ("new", {"quantize": "Q8_0"}, "--quantize makes a GGUF"),
        ("new.gguf", {"quantize": "Q9"}, "one of F32, F16.*not 'Q9'"),
        ("new", {"tokenizer": "x"}, "for GPT-NeoX"),
    ],
)
def test_bad_requests(tmp_path, tiny_model, name, settings, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "mine.gguf").write_bytes(b"mine")
    with pytest.raises(PapaganError, match=message):
        convert(tiny_model, tmp_path / name, ConvertSettings(**settings))
    assert (tmp_path / "taken" / "mine.gguf").read_bytes() == b"mine"


def test_the_command(tmp_path, tiny_model):
    pytest.importorskip("llama_cpp")
    (tmp_path / "text.txt").write_text(" ".join(tiny.sentences(60)), encoding="cp1254")
    options = ["--quantize", "q8_0", "--text", tmp_path / "text.txt", "--encoding", "cp1254", "--json"]
    command = [sys.executable, "-m", "papagan", "convert", tiny_model, tmp_path / "m.gguf", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert done.stderr == ""
    assert (report["kind"], report["bytes"]) == ("Q8_0", (tmp_path / "m.gguf").stat().st_size)
    assert report["perplexity"]["tokens"] > 256
    assert 0 < abs(report["perplexity"]["change"]) < 0.05
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.Modelfile", "m.gguf", "text.txt"]
