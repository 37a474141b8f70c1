"""Packed rows and the CPU's own kernels, against the plain model on one sequence at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from papagan.model.lora import apply_lora
from papagan.model.transformer import causal_attention
from papagan_training.train import attention, cpu
from papagan_training.train.packing import pack
from tests import tiny

CPU = torch.device("cpu")


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=9), min_size=1, max_size=6), st.booleans())
def test_each_sequence_of_a_packed_row_attends_as_if_it_were_alone(sequences, as_on_a_gpu):
    row, packing = pack(list(map(np.array, sequences)))
    assert row.shape[1] == len({tuple(each[: n + 1]) for each in sequences for n in range(len(each))})
    torch.manual_seed(0)
    inputs = [torch.randn(1, row.shape[1], heads, 8, requires_grad=True) for heads in (4, 2, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "QUERY_BLOCK", 4)
        out = attention.attention_for(row.shape[1], packing, CPU, compiled=as_on_a_gpu)(0, *inputs)
    for sequence, path in zip(sequences, packing.paths, strict=True):
        assert row[0, path].tolist() == sequence and packing.positions[path].tolist() == list(range(len(sequence)))
    ours = torch.cat([out[:, path] for path in packing.paths], 1)
    alone = torch.cat([causal_attention(0, *(x[:, path] for x in inputs)) for path in packing.paths], 1)
    outer = torch.randn_like(ours)
    found, expected = ((each, torch.autograd.grad(each, inputs, outer)) for each in (ours, alone))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("config", [replace(tiny.LLAMA, layers=1), replace(tiny.NEOX, layers=1)])
@pytest.mark.parametrize("lora", [False, True])
def test_the_cpu_s_blocks_give_the_plain_model_s_gradients(config, lora):
    ids, results = torch.randint(512, (2, 150)), []
    for fast in (True, False):
        model = tiny.random_model(config).requires_grad_()
        if lora:
            apply_lora(model, targets=("q", "k", "v", "o", "up", "down"))
            for name, weight in model.named_parameters():
                if name.endswith("lora_B"):
                    weight.data.normal_(0, 0.05)
        if fast:
            cpu.speed_up_block(model.blocks[0], torch.float32)
        hidden = model(ids, attend=attention.attention_for(150, None, CPU, compiled=not fast))
        hidden.sin().mean().backward()
        results.append((hidden, {name: each.grad for name, each in model.named_parameters() if each.requires_grad}))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
