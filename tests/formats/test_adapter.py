"""peft's folders: merged, and as low-rank pairs for serving."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.adapter import read_low_rank
from papagan.formats.folder.config import read_config
from papagan.model.lora import merge_adapter
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = torch.tensor([[1, 17, 300, 301, 18, 400, 401, 402, 2]])


def tuned(base, folder, added=0, **options):
    """peft's model with every trainable value disturbed, saved in `folder`."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base)
    if added:
        model.resize_token_embeddings(tiny.VOCAB + added)
    model = get_peft_model(model, LoraConfig(r=4, **options)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("tiny_model", {"target_modules": "all-linear", "use_rslora": True}),
        ("tiny_model", {"trainable_token_indices": [17, 2]}),
        ("tiny_model", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("tiny_neox", {"target_modules": "all-linear", "trainable_token_indices": [18]}),
    ],
)
def test_low_rank_pairs_give_pefts_logits(request, tmp_path, base, options):
    base = request.getfixturevalue(base)
    theirs, config = tuned(base, tmp_path, **options), read_config(base)
    weights = load_model(base).state_dict()
    weights.setdefault("head.weight", weights["embed.weight"])
    for name, (a, b) in read_low_rank(tmp_path, config, base).items():
        assert a.dtype == b.dtype == np.float32
        weights[name] = weights[name] + torch.from_numpy(b @ a)
    ours = tiny.random_model(replace(config, tied=False))
    ours.load_state_dict(weights)
    torch.testing.assert_close(ours.logits(ours(IDS)), theirs(IDS).logits, atol=2e-4, rtol=0)


@pytest.mark.parametrize("options", [{"modules_to_save": ["norm"]}, {"modules_to_save": ["lm_head"]}, {"added": 2}])
def test_an_adapter_that_is_not_low_rank_is_told_to_merge(tiny_model, tmp_path, options):
    tuned(tiny_model, tmp_path, **options)
    with pytest.raises(PapaganError, match="Merge it instead"):
        read_low_rank(tmp_path, tiny.LLAMA, tiny_model)


@pytest.mark.parametrize("base", ["tiny_model", "tiny_neox"])
@pytest.mark.parametrize(
    "options",
    [{}, {"modules_to_save": ["embed_tokens", "embed_in", "lm_head"]}, {"trainable_token_indices": [512, 513, 17]}],
)
def test_an_adapter_with_added_tokens_merges_as_in_peft(request, tmp_path, base, options):
    base = request.getfixturevalue(base)
    theirs = tuned(base, tmp_path, added=2, **options)
    ours = merge_adapter(load_model(base), tmp_path)
    ids = torch.cat([IDS, torch.tensor([[512, 513, 40]])], dim=1)
    assert ours.config.vocab_size == 514
    torch.testing.assert_close(ours.logits(ours(ids)), theirs(ids).logits, atol=2e-4, rtol=0)
