"""A Llama-style model as its author might write it in a notebook, sharing no code with ours, and ways to save it."""

import json
import re
import shutil
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn


@dataclass
class Config:
    vocab_size: int = 400
    d_model: int = 64
    n_layers: int = 2
    n_heads: int = 4
    n_kv_heads: int = 2
    d_ff: int = 96
    max_seq_len: int = 256
    rope_theta: float = 1000.0
    norm_eps: float = 1e-6


class Norm(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(c.d_model)), c.norm_eps

    def forward(self, x):
        return x * (x.pow(2).mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight


class Layer(nn.Module):
    """RoPE by complex numbers turns neighbours. w1 is the gate and w2 leads out."""

    def __init__(self, c):
        super().__init__()
        self.c, d, kv = c, c.d_model, c.d_model // c.n_heads * c.n_kv_heads
        shapes = {"wq": (d, d), "wk": (d, kv), "wv": (d, kv), "wo": (d, d)}
        self.attention = nn.ModuleDict({name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()})
        shapes = {"w1": (d, c.d_ff), "w2": (c.d_ff, d), "w3": (d, c.d_ff)}
        self.feed_forward = nn.ModuleDict({name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()})
        self.attention_norm, self.ffn_norm = Norm(c), Norm(c)

    def forward(self, x):
        c, a, f, (batch, length, _) = self.c, self.attention, self.feed_forward, x.shape
        size = c.d_model // c.n_heads
        angles = torch.outer(torch.arange(length), c.rope_theta ** (-torch.arange(0, size, 2) / size))
        turn = torch.polar(torch.ones_like(angles), angles)[:, None]
        q, k, v = (a[name](self.attention_norm(x)).view(batch, length, -1, size) for name in ("wq", "wk", "wv"))
        q, k = (torch.view_as_real(torch.view_as_complex(t.unflatten(-1, (-1, 2))) * turn).flatten(3) for t in (q, k))
        k, v = (t.repeat_interleave(c.n_heads // c.n_kv_heads, 2) for t in (k, v))
        y = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)), is_causal=True)
        x = x + a.wo(y.transpose(1, 2).flatten(2))
        h = self.ffn_norm(x)
        return x + f.w2(F.silu(f.w1(h)) * f.w3(h))


class Model(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.c = c
        self.tok_embeddings = nn.Embedding(c.vocab_size, c.d_model)
        nn.init.normal_(self.tok_embeddings.weight, std=0.05)
        self.layers = nn.Sequential(*(Layer(c) for _ in range(c.n_layers)))
        self.norm = Norm(c)

    def forward(self, ids):
        return self.norm(self.layers(self.tok_embeddings(ids))) @ self.tok_embeddings.weight.T


def train(ids, steps=150, config=None):
    torch.manual_seed(0)
    model, ids = Model(config or Config()), torch.tensor(ids)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(steps):
        batch = ids.unfold(0, 129, 1)[torch.randint(len(ids) - 128, (2,))]
        optimizer.zero_grad()
        F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()).backward()
        optimizer.step()
    return model.requires_grad_(False)


def renamed(state, *rules):
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
    return state


def half_split(state, size=16):
    """The same model for a RoPE that turns value i with i + half: in each head, even rows first and then odd."""
    order = [*range(0, size, 2), *range(1, size, 2)]
    return {
        key: torch.cat([head[order] for head in tensor.split(size)]) if re.search(r"\.w[qk]\.", key) else tensor
        for key, tensor in state.items()
    }


BLOCKS = (
    ("tok_embeddings", "tok_emb"),
    ("layers", "blocks"),
    (r"attention\.w(.)", r"attn.\1_proj"),
    ("attention_norm", "ln1"),
    ("ffn_norm", "ln2"),
    ("feed_forward", "mlp"),
    (r"^norm", "ln_f"),
)
TRANSFORMERS = (
    ("tok_embeddings", "embed_tokens"),
    (r"attention\.w(.)", r"self_attn.\1_proj"),
    ("attention_norm", "input_layernorm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("feed_forward.w1", "mlp.gate_proj"),
    ("feed_forward.w2", "mlp.down_proj"),
    ("feed_forward.w3", "mlp.up_proj"),
    ("^", "model."),
)


def save(folder, tokenizer, state, config=None, *, pickled=None, tokenizer_name="tokenizer.model"):
    """`pickled` is what `torch.save` stores beside the weights, which then go under `model`."""
    folder.mkdir(parents=True)
    shutil.copyfile(tokenizer / "tokenizer.model", folder / tokenizer_name)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    if pickled is None:
        save_file({key: tensor.contiguous().clone() for key, tensor in state.items()}, folder / "model.safetensors")
    else:
        torch.save({"model": state, **pickled}, folder / "model.safetensors")
    return folder
