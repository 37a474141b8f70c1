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


def test_generate_equals_transformers(tiny_model):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    expected = theirs.generate(IDS[:1, :9], do_sample=False, max_new_tokens=20)
    assert torch.equal(load_model(tiny_model).generate(IDS[:1, :9], 20, temperature=0), expected)


def test_a_sliding_window_caps_the_context(tiny_tokenizer, tmp_path):
    folder = tiny.write_model(tmp_path / "m", tiny_tokenizer, family="mistral")
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    (folder / "config.json").write_text(json.dumps(config | {"sliding_window": 40}), encoding="utf-8")
    ours, theirs = load_model(folder), transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert ours.config.context == 40
    torch.testing.assert_close(ours.logits(ours(IDS[:, :40])), theirs(IDS[:, :40]).logits, atol=2e-4, rtol=1e-4)


def test_a_shape_that_its_family_cannot_record_is_not_saved(tiny_tokenizer, tmp_path):
    with pytest.raises(PapaganError, match="parallel_residual"):
        tiny.write_model(tmp_path / "m", tiny_tokenizer, parallel_residual=True)
    assert list(tmp_path.iterdir()) == []
