"""The model definition and its files, against transformers."""

import json
from dataclasses import replace

import pytest
import torch
import transformers

import papagan
from papagan.checkpoint.folder import load_model
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.model.config import PRESETS, LinearScaling, Llama3Scaling, YarnScaling, parameter_shapes
from papagan.model.generate import draw
from papagan.model.transformer import Papagan
from tests import tiny

SHAPES = {
    "llama": tiny.LLAMA,
    "llama, untied with biases": replace(tiny.LLAMA, tied=False, qkv_bias=True, out_bias=True, mlp_bias=True),
    "llama 3": replace(tiny.LLAMA, rope_base=5000.0, rope_scaling=Llama3Scaling(8.0, 1.0, 4.0, 32)),
    "linear": replace(tiny.LLAMA, rope_scaling=LinearScaling(4.0)),
    "yarn": replace(tiny.LLAMA, family="qwen2", qkv_bias=True, rope_scaling=YarnScaling(4.0, 64, 1.2)),
    "neox, yarn": replace(tiny.NEOX, rope_scaling=YarnScaling(4.0, 64, 1.1, 8, 2, truncate=False)),
    "mistral": replace(tiny.LLAMA, family="mistral", head_width=24, tied=False),
    "qwen2": replace(tiny.LLAMA, family="qwen2", qkv_bias=True),
    "qwen3": replace(tiny.LLAMA, family="qwen3", qk_norm=True, head_width=32),
    "neox": tiny.NEOX,
    "neox, sequential": replace(tiny.NEOX, parallel_residual=False, mlp="gelu_tanh", rotary_fraction=0.25),
}
IDS = torch.randint(20, tiny.VOCAB, (2, 70), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("papagan-1.3b", 1_279_887_360),
        ("polyglot-ko-1.3b", 1_331_810_304),
        ("polyglot-ko-3.8b", 3_809_974_272),
        ("polyglot-ko-5.8b", 5_885_059_072),
    ],
)
def test_presets_have_the_published_sizes(preset, count):
    assert sum(weight.numel() for weight in Papagan.skeleton(PRESETS[preset]).parameters()) == count


@pytest.mark.parametrize("name", SHAPES)
@torch.no_grad()
def test_every_family_agrees_with_transformers(name, tiny_tokenizer, tmp_path):
    folder = tiny.write_model(tmp_path / "ours", tiny_tokenizer, SHAPES[name])
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    expected = theirs(IDS).logits

    theirs.save_pretrained(tmp_path / "theirs", max_shard_size="150kB")
    ours = load_model(tmp_path / "theirs")
    assert ours.config == SHAPES[name]
    assert [(key, p.shape) for key, p in ours.state_dict().items()] == list(parameter_shapes(ours.config).items())
    torch.testing.assert_close(ours.logits(ours(IDS)), expected, atol=2e-4, rtol=1e-4)

    with papagan.load(folder, device="cpu", dtype="float32") as served:
        result = served.run([Request(IDS[0].tolist(), max_tokens=0, score_from=1)])[0]
    logprobs = expected[0, :-1].log_softmax(-1).gather(-1, IDS[0, 1:, None])[:, 0]
    assert [score.logprob for score in result.prompt_scores] == pytest.approx(logprobs.tolist(), abs=5e-4)


@pytest.mark.parametrize(
    ("family", "changes", "context"),
    [
        ("llama", {"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}, 256),
        ("llama", {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}, 256),
        ("llama", {"sliding_window": 16, "pretraining_tp": 2, "quantization_config": None}, 256),
        ("llama", {"max_position_embeddings": ...}, 2048),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}, 256),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, 256),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, 256),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "mscale": 0.7, "mscale_all_dim": 1.3}}, 256),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}}, 256),
        ("qwen2", {"sliding_window": 16, "use_sliding_window": False}, 256),
        ("qwen2", {"sliding_window": 16, "use_sliding_window": True, "max_window_layers": 2}, 256),
        ("qwen2", {"sliding_window": 16, "use_sliding_window": True, "max_window_layers": 1}, 16),
        ("mistral", {"sliding_window": 40}, 40),
    ],
)
@torch.no_grad()
def test_configs_as_they_are_published(tiny_tokenizer, tmp_path, family, changes, context):
    folder = tiny.write_model(tmp_path / "m", tiny_tokenizer, SHAPES[family])
    config = json.loads((folder / "config.json").read_bytes()) | changes
    kept = {key: value for key, value in config.items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(kept), encoding="utf-8")
    ours, ids = load_model(folder), IDS[:, :context]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
    assert ours.config.context == context
    torch.testing.assert_close(ours.logits(ours(ids)), theirs(ids, use_cache=False).logits, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_cpu_does_not_round_a_float32_folder_unless_asked(tiny_model, backend):
    """bfloat16 moves this model's logits by 0.2, so that greedy answers would differ from those of its own GGUF."""
    expected = load_model(tiny_model).requires_grad_(False)
    expected = expected.logits(expected(IDS[0])).log_softmax(-1)[:-1].gather(-1, IDS[0, 1:, None])[:, 0]
    with papagan.load(tiny_model, device="cpu", backend=backend) as served:
        result = served.run([Request(IDS[0].tolist(), max_tokens=0, score_from=1)])[0]
    assert [score.logprob for score in result.prompt_scores] == pytest.approx(expected.tolist(), abs=0.01)


def test_generate_draws_from_the_top_k_at_the_temperature():
    torch.manual_seed(0)
    drawn = draw(torch.tensor([0.0, 2.0, 1.0, -1.0]).expand(4000, -1), temperature=0.5, top_k=2)
    assert (drawn.bincount(minlength=4) / 4000).tolist() == pytest.approx([0, 0.881, 0.119, 0], abs=0.02)


def test_generate_equals_transformers(tiny_model):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    expected = theirs.generate(IDS[:1, :9], do_sample=False, max_new_tokens=20)
    assert torch.equal(load_model(tiny_model).generate(IDS[:1, :9], 20, temperature=0), expected)


def test_a_shape_that_its_family_cannot_record_is_not_saved(tiny_tokenizer, tmp_path):
    with pytest.raises(PapaganError, match="parallel_residual"):
        tiny.write_model(tmp_path / "m", tiny_tokenizer, parallel_residual=True)
    assert list(tmp_path.iterdir()) == []
