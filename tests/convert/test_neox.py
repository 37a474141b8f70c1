"""Checkpoints are cut here as Megatron's layers hold them, from transformers' tensors."""

import json
import re

import pytest
import torch
import transformers
from safetensors.torch import load_file

from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.folder.config import read_config
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings
from tests import tiny

OUTSIDE = {"gpt_neox.embed_in": "word_embeddings", "gpt_neox.final_layer_norm": "norm", "embed_out": "final_linear"}


def shard(key, tensor, rank, ranks, parallel_residual):
    if "norm" in key or "inv_freq" in key:
        return tensor
    if not re.search(r"attention\.dense\.|dense_4h_to_h", key):
        return tensor.chunk(ranks)[rank]
    if key.endswith("weight"):
        return tensor.chunk(ranks, 1)[rank]
    if not parallel_residual:
        return tensor
    # The ranks' biases are summed, and need not be alike: here each holds some of the values.
    return tensor * (torch.arange(len(tensor)) % ranks == rank)


def cut(model, step, ranks, pipelined, new_names=False, **changes):
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    layers, parallel = config["num_hidden_layers"], config["use_parallel_residual"]
    by_index = {}
    for key, tensor in load_file(model / "model.safetensors").items():
        module, kind = key.rsplit(".", 1)
        if module in OUTSIDE:
            index = {"word_embeddings": 0, "norm": layers + 3, "final_linear": layers + 4}[OUTSIDE[module]]
            by_index.setdefault(index, {})[f"{OUTSIDE[module]}.{kind}"] = tensor
        elif not key.endswith(("attention.bias", "masked_bias")):
            _, _, layer, name = key.split(".", 3)
            by_index.setdefault(int(layer) + 2, {})[name] = tensor
    (step / "configs").mkdir(parents=True)
    for rank in range(ranks):
        module = {}
        for index, tensors in by_index.items():
            own = {key: shard(key, tensor, rank, ranks, parallel).clone() for key, tensor in tensors.items()}
            if new_names:
                own = {
                    k.replace("dense_h_to_4h", "linear1").replace("dense_4h_to_h", "linear2"): v for k, v in own.items()
                }
            if pipelined:
                torch.save(own, step / f"layer_{index:02d}-model_{rank:02d}-model_states.pt")
            else:
                module |= {f"sequential.{index}.{key}": tensor for key, tensor in own.items()}
        state = {"module": module, "iteration": 10, "np_rng_state": torch.arange(4).numpy()}
        torch.save(state, step / f"mp_rank_{rank:02d}_model_states.pt")
    settings = {
        "pipe-parallel-size": int(pipelined),
        "model-parallel-size": ranks,
        "num-layers": layers,
        "hidden_size": config["hidden_size"],
        "num-attention-heads": config["num_attention_heads"],
        "max-position-embeddings": config["max_position_embeddings"],
        "pos-emb": "rotary",
        "rotary-pct": config["rotary_pct"],
        "layernorm-epsilon": 1e-5,
        "no-weight-tying": not config["tie_word_embeddings"],
        "attention-config": [[["flash"], layers]],
        "vocab-file": "/cluster/data/20B_tokenizer.json",
    }
    settings |= {"gpt-j-residual": True} if parallel else {}
    (step / "configs" / "train.yml").write_text("# comment\n" + json.dumps(settings | changes), encoding="utf-8")
    return step


def assert_same(out, original):
    found, expected = (load_file(folder / "model.safetensors") for folder in (out, original))
    expected = {key: tensor for key, tensor in expected.items() if not re.search(r"n\.bias|masked_bias|inv_freq", key)}
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[key], expected[key]) for key in expected)
    assert read_config(out) == read_config(original)


@pytest.mark.parametrize(("ranks", "pipelined"), [(1, True), (2, False), (4, True)])
def test_pythia(tmp_path, pythia, ranks, pipelined):
    step = cut(pythia, tmp_path / "run" / "global_step10", ranks, pipelined)
    (tmp_path / "run" / "20B_tokenizer.json").write_bytes((pythia / "tokenizer.json").read_bytes())
    out = convert(step, tmp_path / "out").out
    assert_same(out, pythia)
    ours, theirs = read_assets(out), read_assets(pythia)
    assert (ours.end_ids, ours.tokenizer.add_bos) == (theirs.end_ids, theirs.tokenizer.add_bos)
    if ranks == 4:
        ids = transformers.AutoTokenizer.from_pretrained(out)("Bugün  hava güzel", return_tensors="pt").input_ids
        assert ids[0].tolist() == theirs.tokenizer.encode("Bugün  hava güzel")
        merged, published = (transformers.AutoModelForCausalLM.from_pretrained(each) for each in (out, pythia))
        assert torch.equal(merged.float()(ids).logits, published.float()(ids).logits)


@pytest.mark.parametrize(("ranks", "pipelined", "tied"), [(2, True, False), (4, False, True)])
def test_a_sequential_residual_keeps_one_copy_of_each_bias(tmp_path, tiny_tokenizer, ranks, pipelined, tied):
    model = tiny.write_model(tmp_path / "m", tiny_tokenizer, tiny.NEOX, chat=False, parallel_residual=False, tied=tied)
    cut(model, tmp_path / "run" / "global_step10", ranks, pipelined, new_names=tied)
    cut(model, tmp_path / "run" / "global_step9", 1, pipelined, activation="relu")
    (tmp_path / "run" / "latest").write_text("global_step10", encoding="utf-8")
    assert_same(convert(tmp_path / "run", tmp_path / "out", ConvertSettings(tokenizer=str(tiny_tokenizer))).out, model)


@pytest.mark.parametrize(
    ("pipelined", "name"), [(True, "layer_03-model_01-model_states.pt"), (False, "mp_rank_01_model_states.pt")]
)
def test_a_missing_shard_is_named(tmp_path, tiny_neox, pipelined, name):
    step = cut(tiny_neox, tmp_path / "global_step10", 2, pipelined)
    (step / name).unlink()
    with pytest.raises(PapaganError, match=f"lacks these shards: {name}"):
        convert(step, tmp_path / "out", ConvertSettings(tokenizer=str(tiny_neox)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model-parallel-size": 1}, "model_parallel_size is 1, yet"),
        ({"gpt_j_tied": True}, "gpt_j_tied"),
        ({"activation": "geglu"}, "activation is geglu"),
        ({"attention-config": [[["global", "local"], 1]]}, "attention_config is local"),
        ({"rotary-pct": "0,25"}, "rotary_pct cannot be '0,25'"),
        ({"hidden_size": 32}, "does not fit the YAML"),
        ({"no-weight-tying": False}, "no_weight_tying"),
    ],
)
def test_a_yaml_that_does_not_fit_is_refused(tmp_path, tiny_neox, changes, message):
    step = cut(tiny_neox, tmp_path / "global_step10", 2, True, **changes)
    with pytest.raises(PapaganError, match=message):
        convert(step, tmp_path / "out", ConvertSettings(tokenizer=str(tiny_neox)))
    assert not (tmp_path / "out").exists()


def test_a_missing_tokenizer_is_asked_for(tmp_path, tiny_neox):
    with pytest.raises(PapaganError, match=r"20B_tokenizer\.json.*--tokenizer"):
        convert(cut(tiny_neox, tmp_path / "global_step10", 1, True), tmp_path / "out")
