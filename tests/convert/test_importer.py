import json
import logging
import os
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch
from safetensors.torch import load_file

import papagan
from papagan.checkpoint.folder import load_model
from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings
from tests.convert import homemade
from tests.convert.homemade import BLOCKS, TRANSFORMERS, Config, half_split, renamed, save

IDS = torch.randint(400, (1, 48), generator=torch.Generator().manual_seed(0))
CONFIG = asdict(Config())
HF_CONFIG = {
    **{"model_type": "llama", "vocab_size": 400, "hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256, "rope_theta": 1000},
    "tie_word_embeddings": True,
}
QUESTION = "Türkiye'nin başkenti neresi?"


def assert_same(folder, reference):
    model = load_model(folder).requires_grad_(False)
    torch.testing.assert_close(model.logits(model(IDS)), reference(IDS), atol=2e-4, rtol=1e-4)


def with_map(folder, overrides):
    (path := folder.parent / "map.json").write_text(json.dumps(overrides), encoding="utf-8")
    return convert(folder, folder.parent / "out", ConvertSettings(map=path)).out


def fused(state, by_head):
    state = dict(state)
    for n in range(2):
        q, k, v = (state.pop(f"layers.{n}.attention.w{part}.weight") for part in "qkv")
        rows = [q[:32], k[:16], v[:16], q[32:], k[16:], v[16:]] if by_head else [q, k, v]
        state[f"layers.{n}.attention.qkv.weight"] = torch.cat(rows)
        gate, up = (state.pop(f"layers.{n}.feed_forward.w{part}.weight") for part in "13")
        state[f"layers.{n}.feed_forward.gate_up_proj.weight"] = torch.cat([up, gate] if by_head else [gate, up])
    return state


def unmerged(state, alpha, transposed):
    """The same model, as a base with LoRA factors still beside it."""
    state, generator = dict(state), torch.Generator().manual_seed(0)
    for key in [key for key in state if ".attention.w" in key]:
        weight, module = state.pop(key), key.removesuffix(".weight")
        a, b = (torch.randn(shape, generator=generator) / 10 for shape in ((4, 64), (len(weight), 4)))
        base = weight - alpha / 4 * b @ a
        if transposed:
            state |= {f"{module}.linear.weight": base, f"{module}.lora_A": a.T, f"{module}.lora_B": b.T}
        else:
            state |= {f"{module}.base_layer.weight": base}
            state |= {f"{module}.lora_A.default.weight": a, f"{module}.lora_B.default.weight": b}
    return state


def styles(state):
    embedding = state["tok_embeddings.weight"]
    buffers = {"blocks.0.attn.mask": torch.ones(8, 8).tril().bool(), "rope.inv_freq": torch.ones(8)}
    gpt = {"n_embd": 64, "n_layer": 2, "n_head": 4, "block_size": 256, "rope_base": 1000, "eps": 1e-6}
    return {
        "meta's names": (state, CONFIG, None),
        "compiled, pickled, head twice, config as an object": (
            renamed(state | {"lm_head.weight": embedding}, *BLOCKS, ("^", "_orig_mod.")),
            None,
            {"config": Config(), "step": 15000},
        ),
        "half-split, w2 is the gate": (
            renamed(half_split(state), *BLOCKS, ("w1", "fc2"), ("w2", "fc3"), ("w3", "fc1")) | buffers,
            {"model_type": "papagan", "model": gpt},
            None,
        ),
        "only the head was kept": (renamed(state, ("tok_embeddings", "output")), CONFIG, None),
        "fused": (fused(state, by_head=False), CONFIG, None),
        "fused by head": (fused(half_split(state), by_head=True), CONFIG, None),
        "transformers' names, other rope": (renamed(state, *TRANSFORMERS), CONFIG, None),
        "transformers' config, own names": (renamed(state, *BLOCKS), HF_CONFIG, None),
        "transformers' layout, pickled": (renamed(half_split(state), *TRANSFORMERS), HF_CONFIG, {}),
        "peft's lora": (unmerged(state, 8, transposed=False), CONFIG | {"lora": {"r": 4, "alpha": 8}}, None),
        "own lora": (unmerged(state, 6, transposed=True), CONFIG, {"lora_alpha": 6}),
    }


@pytest.mark.parametrize("style", styles(homemade.Model(Config()).state_dict()))
def test_every_style_gives_its_authors_logits(tmp_path, default_tokenizer, trained, style):
    state, config, pickled = styles(trained.state_dict())[style]
    folder = locate(save(tmp_path / "model", default_tokenizer, state, config, pickled=pickled))
    assert_same(folder, trained)
    assert load_model(folder).config.tied


@pytest.fixture
def foreign(tmp_path, default_tokenizer, trained):
    state = renamed(trained.state_dict(), *BLOCKS)
    return save(tmp_path / "model", default_tokenizer, state, CONFIG, pickled={}, tokenizer_name="papagan_tr.model")


def test_chat_uses_ids_17_and_18_and_the_model_answers(foreign, sp):
    with papagan.load(foreign) as model:
        assert model.chat_prompt("İki\nsatır…  ½") == [1, 17, *sp.encode("İki\nsatır…  ½"), 18]
        assert (model.assets.defaults.temperature, model.assets.defaults.top_k) == (0.7, 40)
        assert model.chat(QUESTION, temperature=0) == "Ülkenin başkenti Ankara."


def test_the_cards_example(foreign, sp):
    from papagan import Papagan, PapaganConfig, apply_lora

    loaded = load_model(locate(foreign))
    config, state = PapaganConfig(**asdict(loaded.config)), loaded.state_dict()

    model = Papagan(config)
    if any("lora_" in key for key in state):
        apply_lora(model, r=16)
    model.load_state_dict(state, strict=False)
    model.eval()
    ids = torch.tensor([[sp.bos_id(), 17, *sp.encode(QUESTION), 18]])
    torch.manual_seed(0)
    output = model.generate(ids, max_new_tokens=30, temperature=0.7, top_k=40)
    assert sp.decode(output[0, ids.shape[1] :].tolist()).startswith("Ülkenin başkenti Ankara.")

    apply_lora(model, r=16)
    torch.manual_seed(0)
    assert torch.equal(model.generate(ids, max_new_tokens=30, temperature=0.7, top_k=40), output)


def test_the_choice_is_told_and_remembered_until_a_file_changes(foreign, caplog):
    before = {path.name: path.read_bytes() for path in foreign.iterdir()}
    with caplog.at_level(logging.INFO):
        first = locate(foreign)
        assert "Layout 4 of 4" in caplog.text
        caplog.clear()
        assert locate(foreign) == first
    assert "Layout 1" not in caplog.text
    assert "rope adjacent, gate first (blocks.0.mlp.w1.weight)" in caplog.text
    assert {path.name: path.read_bytes() for path in foreign.iterdir()} == before
    os.utime(foreign / "model.safetensors", (0, 0))
    assert locate(foreign) != first


def test_locating_needs_no_torch_once_imported(foreign, tiny_model):
    locate(foreign)
    code = (
        "import sys, papagan.checkpoint.locate as l; [*map(l.locate, sys.argv[1:])]; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, foreign, tiny_model], check=True)


def test_no_clear_winner_is_an_error_that_a_map_settles(tmp_path, default_tokenizer, import_cache):
    torch.manual_seed(0)
    untrained = homemade.Model(Config()).requires_grad_(False)
    folder = save(tmp_path / "model", default_tokenizer, untrained.state_dict(), CONFIG)
    with pytest.raises(PapaganError, match=r"No layout .* clearly the best.*--map FILE"):
        locate(folder)
    assert not list(import_cache.rglob("*.safetensors"))
    assert_same(with_map(folder, {"rope": "adjacent", "gate": "first"}), untrained)


def test_two_good_layouts_are_no_winner_either(tmp_path, default_tokenizer, trained):
    state = dict(trained.state_dict())
    for n in range(2):
        state[f"layers.{n}.feed_forward.w3.weight"] = state[f"layers.{n}.feed_forward.w1.weight"] * 1.001
        state[f"layers.{n}.feed_forward.w2.weight"] = state[f"layers.{n}.feed_forward.w2.weight"] * 0.01
    with pytest.raises(PapaganError, match="No layout"):
        locate(save(tmp_path / "model", default_tokenizer, state, CONFIG))


def test_unrecorded_alpha_is_asked_for(tmp_path, default_tokenizer, trained):
    folder = save(tmp_path / "model", default_tokenizer, unmerged(trained.state_dict(), 8, transposed=True), CONFIG)
    with pytest.raises(PapaganError, match=r"alpha is not recorded.*--map"):
        locate(folder)
    assert_same(with_map(folder, {"lora_alpha": 8}), trained)


def test_a_map_places_drops_and_sets(tmp_path, default_tokenizer, trained):
    state = renamed(trained.state_dict(), ("attention.wq", "dikkat.soru")) | {"adim": torch.zeros(1)}
    folder = save(tmp_path / "model", default_tokenizer, state, {"depth": "shallow", "norm": "RMSNorm (pre-norm)"})
    with pytest.raises(PapaganError, match=r"adim \[1\].*layers.0.dikkat.soru.weight.*--map"):
        locate(folder)
    tensors = {"layers.*.dikkat.soru.weight": "blocks.*.attn.q.weight", "adim": None}
    with pytest.raises(PapaganError, match=r"depth should be a number.*ignore"):
        with_map(folder, {"tensors": tensors})
    with pytest.raises(PapaganError, match="number of heads"):
        with_map(folder, {"tensors": tensors, "ignore": ["depth"]})
    config = {"heads": 4, "rope_base": 1000, "norm_eps": 1e-6}
    out = with_map(folder, {"tensors": tensors, "ignore": ["depth"], "config": config, "template": "none"})
    assert_same(out, trained)
    assert read_assets(out).template is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ropes": "half"}, "'ropes' is not one of"),
        ({"rope": "interleaved"}, "half or adjacent"),
        ({"config": {"heads": "4"}}, "'heads' cannot be '4'"),
        ({"tensors": {"nothing": None}}, "matches no tensor"),
        ({"tensors": {"ln_f.weight": "final"}}, "no name of ours"),
        ({"weights": "other.pt"}, "other.pt, does not exist"),
    ],
)
def test_a_wrong_map_is_named(foreign, overrides, message):
    with pytest.raises(PapaganError, match=message):
        with_map(foreign, overrides)


@pytest.mark.parametrize(
    ("change", "config", "message"),
    [
        ({"layers.1.attention.wv.weight": None}, {}, "blocks.1.attn.v.weight is missing"),
        ({"layers.1.attention.q_proj.weight": torch.zeros(64, 64)}, {}, "Both .* read as blocks.1.attn.q.weight"),
        ({"layers.1.ffn_norm.bias": torch.zeros(64)}, {}, "layers.1.ffn_norm.bias is left over"),
        ({"layers.1.attention.wo.weight": torch.zeros(64, 32)}, {}, r"has shape \[64, 32\]"),
        ({"pos_emb.weight": torch.zeros(256, 64)}, {}, "pos_emb.weight.*GGUF"),
        ({"norm.weight": torch.ones(64, dtype=torch.int8)}, {}, "not a float type"),
        ({}, {"n_layers": 3}, "layers = 3, but the weights have 2"),
        ({}, {"activation": "gelu"}, "activation is 'gelu'"),
        ({}, {"tie_weights": False}, "head.weight is missing"),
    ],
)
def test_nothing_is_dropped_or_made_up(tmp_path, default_tokenizer, trained, change, config, message):
    state = {key: tensor for key, tensor in (trained.state_dict() | change).items() if tensor is not None}
    with pytest.raises(PapaganError, match=message):
        locate(save(tmp_path / "model", default_tokenizer, state, CONFIG | config))


def test_a_head_trained_apart_is_kept_whatever_the_config_says(tmp_path, default_tokenizer, trained):
    state = trained.state_dict() | {"lm_head.weight": trained.tok_embeddings.weight * 0.5}
    folder = save(tmp_path / "model", default_tokenizer, state, CONFIG | {"tie_weights": True})
    assert_same(locate(folder), lambda ids: trained(ids) * 0.5)


def test_a_pickles_code_does_not_run(tmp_path, default_tokenizer, trained):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = save(tmp_path / "model", default_tokenizer, trained.state_dict(), CONFIG, pickled={"note": Touch()})
    assert_same(locate(folder), trained)
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_file_is_named(foreign):
    path = foreign / "model.safetensors"
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(PapaganError, match=r"model.safetensors is (cut off|damaged)"):
        locate(foreign)


def test_only_the_published_model_gains_a_template_in_transformers_layout(tmp_path, default_tokenizer, trained):
    state = renamed(half_split(trained.state_dict()), *TRANSFORMERS)
    other, clone = (save(tmp_path / name, default_tokenizer, state, HF_CONFIG) for name in ("base", "papagan_1.3b"))
    assert locate(other) == other
    assert read_assets(locate(clone)).template is not None


def test_another_architecture_is_left_to_the_strict_loader(tmp_path, default_tokenizer, trained):
    state = renamed(trained.state_dict(), *TRANSFORMERS)
    with pytest.raises(PapaganError, match=r"granite.*GGUF"):
        load_model(locate(save(tmp_path / "model", default_tokenizer, state, HF_CONFIG | {"model_type": "granite"})))


def test_a_real_model_in_a_foreign_style(tmp_path, smollm, caplog):
    """SmolLM2 knows little Turkish, and has never seen the passage."""
    original = load_file(smollm / "model.safetensors")
    order = [row for i in range(32) for row in (i, i + 32)]
    state = {
        key: torch.cat([head[order] for head in tensor.split(64)]) if "q_proj" in key or "k_proj" in key else tensor
        for key, tensor in original.items()
    }
    state = renamed(
        state, ("gate_proj", "w2"), ("up_proj", "w1"), ("down_proj", "w3"), (r"self_attn\.(.)_proj", r"w\1")
    )
    (folder := tmp_path / "model").mkdir()
    torch.save({"model": state, "config": {"n_heads": 9, "rope_theta": 100_000}}, folder / "checkpoint.pt")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((smollm / name).read_bytes())
    found = load_file(locate(folder) / "model.safetensors")
    assert found.keys() == original.keys()
    assert all(torch.equal(found[key], original[key]) for key in original)
