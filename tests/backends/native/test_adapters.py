"""Adapters mixed in one step on the compiled kernels, against peft."""

import numpy as np
import peft
import pytest
import torch
import transformers as hf

from papagan.engine.backend import Pick, Span
from tests.backends.native.test_decoder import TEXTS, opened

SETTINGS = {
    "attention": {"r": 4, "target_modules": ["q_proj", "v_proj"], "trainable_token_indices": TEXTS[0][3:6]},
    "all": {"r": 40, "target_modules": "all-linear"},
}


@pytest.fixture(scope="module")
def tuned(tiny_model, tmp_path_factory):
    """The adapters' folders, and the log-probabilities of the first text under the base and under each."""
    folders, expected, ids = {}, [], torch.tensor([TEXTS[0][:80]])
    for name, settings in {None: None, **SETTINGS}.items():
        model = hf.AutoModelForCausalLM.from_pretrained(tiny_model)
        if name is not None:
            torch.manual_seed(0)
            model = peft.get_peft_model(model, peft.LoraConfig(**settings))
            for weight in (each for each in model.parameters() if each.requires_grad):
                weight.data.normal_(0, 0.1)
            folders[name] = tmp_path_factory.mktemp(name)
            model.save_pretrained(folders[name], save_embedding_layers=False)
        expected.append(model(ids).logits[0].log_softmax(-1)[range(80), TEXTS[0][1:81]].detach().numpy())
    return folders, expected


@pytest.mark.parametrize(("options", "tolerance"), [({"dtype": "float32"}, 1e-4), ({}, 0.01)])
def test_each_row_gets_its_own_adapter_and_the_same_bits_as_alone(tiny_model, tuned, options, tolerance):
    folders, expected = tuned

    def run(backend, adapters):
        spans = [Span(slot, 0, TEXTS[0][:80], adapter) for slot, adapter in enumerate(adapters)]
        assert all(backend.pages.reserve(span.slot, 0, 80) for span in spans)
        rows = [row for row in range(80 * len(spans)) if row % 2]
        picks = [Pick(row, logprobs=0, given=TEXTS[0][row % 80 + 1]) for row in rows]
        return backend.step(spans, picks).logprobs.reshape(len(spans), -1)

    with opened(tiny_model, adapters=folders, **options) as backend:
        for adapter, mixed in zip((2, 0, 1), run(backend, (2, 0, 1)), strict=True):
            assert np.abs(mixed - expected[adapter][1::2]).mean() < tolerance
            assert np.array_equal(mixed, run(backend, [adapter])[0])
    assert min(np.abs(each - expected[0]).mean() for each in expected[1:]) > 0.1
