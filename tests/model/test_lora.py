import json
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.adapter import Adapter, LowRank, Rows, read_adapter, write_adapter
from papagan.formats.folder.tensor_files import to_array
from papagan.model.config import PRESETS
from papagan.model.lora import LoRALinear, apply_lora, merge_adapter, merge_lora
from papagan.model.transformer import Papagan
from tests import tiny

IDS = torch.tensor([[1, 17, 300, 301, 18, 400, 401, 402, 2]])
CONFIGS = {
    "llama": tiny.LLAMA,
    "untied": replace(tiny.LLAMA, tied=False),
    "qwen2": replace(tiny.LLAMA, family="qwen2", qkv_bias=True),
    "qwen3": replace(tiny.LLAMA, family="qwen3", qk_norm=True),
    "neox": tiny.NEOX,
}


@pytest.fixture(scope="module")
def bases(tmp_path_factory, tiny_tokenizer):
    folder = tmp_path_factory.mktemp("bases")
    return {name: tiny.write_model(folder / name, tiny_tokenizer, config) for name, config in CONFIGS.items()}


def logits(model):
    with torch.no_grad():
        return model.logits(model(IDS))


def disturb(model):
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def test_the_card_has_as_many_trainable_parameters():
    model = apply_lora(Papagan.skeleton(PRESETS["papagan-1.3b"]), r=16)
    trainable = {name: weight.numel() for name, weight in model.named_parameters() if weight.requires_grad}
    assert sum(trainable.values()) == 6_291_456
    assert all("lora_" in name for name in trainable)


@pytest.mark.parametrize("name", ["llama", "neox"])
def test_adapters_start_as_nothing_and_merge_to_a_plain_model(name):
    plain = tiny.random_model(CONFIGS[name])
    model = apply_lora(tiny.random_model(CONFIGS[name]), r=4)
    assert torch.equal(logits(model), logits(plain))
    tuned = logits(disturb(model))
    assert not torch.allclose(tuned, logits(plain), atol=0.1)
    torch.testing.assert_close(logits(merge_lora(model)), tuned, atol=1e-4, rtol=0)
    assert list(model.state_dict()) == list(plain.state_dict())


def test_a_16_bit_weight_is_summed_in_float32_and_rounded_once():
    model = disturb(apply_lora(tiny.random_model().bfloat16(), r=4))
    layer = model.blocks[0].attn.q
    exact = layer.weight.double() + layer.scale * layer.lora_B.double() @ layer.lora_A.double()
    assert (merge_lora(model).blocks[0].attn.q.weight != exact.bfloat16()).float().mean() < 0.001


@pytest.mark.parametrize(("name", "targets"), [*((name, "qkvo") for name in CONFIGS), ("neox", ["q", "v", "up"])])
def test_peft_reads_what_we_write(bases, tmp_path, name, targets):
    model = disturb(apply_lora(load_model(bases[name]), r=4, alpha=6, targets=targets))
    layers = {path: layer for path, layer in model.named_modules() if isinstance(layer, LoRALinear)}
    adapter = Adapter({path: LowRank(to_array(x.lora_A), to_array(x.lora_B), x.scale) for path, x in layers.items()})
    for table in ["embed"] if model.head is None else ["embed", "head"]:
        adapter.rows[table] = Rows([2, 17, 18], torch.randn(3, 64).numpy())
        model.get_submodule(table).weight.data[[2, 17, 18]] = torch.from_numpy(adapter.rows[table].values)
    write_adapter(tmp_path, model.config, adapter, str(bases[name]))
    theirs = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(bases[name]), tmp_path)
    torch.testing.assert_close(theirs(IDS).logits, logits(model), atol=2e-4, rtol=0)
    merged = merge_adapter(load_model(bases[name]), tmp_path)
    torch.testing.assert_close(logits(merged), logits(model), atol=2e-4, rtol=0)
    assert merged.config == model.config


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "options", "tied"),
    [
        ("llama", {"target_modules": "all-linear", "use_rslora": True}, True),
        ("llama", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.self_attn.q_proj": 3}}, True),
        ("llama", {"trainable_token_indices": [17, 2]}, True),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}, False),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"]}, False),
        ("untied", {"target_modules": ["lm_head", "down_proj"]}, False),
        ("qwen2", {"bias": "all"}, True),
        ("neox", {"target_modules": "all-linear", "bias": "lora_only"}, False),
    ],
)
def test_we_merge_what_peft_writes(bases, tmp_path, name, options, tied):
    theirs = get_peft_model(AutoModelForCausalLM.from_pretrained(bases[name]), LoraConfig(r=4, **options))
    disturb(theirs).save_pretrained(tmp_path)
    merged = merge_adapter(load_model(bases[name]), tmp_path)
    torch.testing.assert_close(logits(merged), theirs(IDS).logits, atol=2e-4, rtol=0)
    assert merged.config.tied == tied


def test_an_adapter_that_we_would_merge_wrongly_is_refused(bases, tmp_path):
    get_peft_model(AutoModelForCausalLM.from_pretrained(bases["llama"]), LoraConfig(r=4)).save_pretrained(tmp_path)
    for other in (tiny.NEOX, replace(tiny.LLAMA, width=128), replace(tiny.LLAMA, layers=1)):
        with pytest.raises(PapaganError, match="does not fit this model"):
            read_adapter(tmp_path, other)
    settings = json.loads((tmp_path / "adapter_config.json").read_bytes())
    for key, value in {"use_dora": True, "init_lora_weights": "pissa", "peft_type": "IA3"}.items():
        (tmp_path / "adapter_config.json").write_text(json.dumps(settings | {key: value}), encoding="utf-8")
        with pytest.raises(PapaganError, match=key):
            read_adapter(tmp_path, tiny.LLAMA)
    with pytest.raises(PapaganError, match="no adapter_config"):
        read_adapter(bases["llama"], tiny.LLAMA)
