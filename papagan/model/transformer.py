"""A decoder-only transformer for the Llama and GPT-NeoX families. Attention itself is handed in."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.errors import PapaganError
from papagan.model.config import PapaganConfig
from papagan.model.generate import GrowingCache, draw
from papagan.model.rope import Rotation, rotate, rotation

# (layer, q, k, v) -> output, all shaped [..., tokens, heads, head_dim]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def causal_attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.shape[-2] != k.shape[-2]
    q, k, v = (x.transpose(-2, -3) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped).transpose(-2, -3)


def _norm(config: PapaganConfig) -> nn.RMSNorm | nn.LayerNorm:
    return (nn.RMSNorm if config.norm == "rms" else nn.LayerNorm)(config.width, eps=config.norm_eps)


class Attention(nn.Module):
    def __init__(self, config: PapaganConfig, layer: int) -> None:
        super().__init__()
        self.layer = layer
        self.head_dim = size = config.head_dim
        self.q = nn.Linear(config.width, config.heads * size, bias=config.qkv_bias)
        self.k = nn.Linear(config.width, config.n_kv_heads * size, bias=config.qkv_bias)
        self.v = nn.Linear(config.width, config.n_kv_heads * size, bias=config.qkv_bias)
        self.o = nn.Linear(config.heads * size, config.width, bias=config.out_bias)
        self.q_norm = nn.RMSNorm(size, eps=config.norm_eps) if config.qk_norm else nn.Identity()
        self.k_norm = nn.RMSNorm(size, eps=config.norm_eps) if config.qk_norm else nn.Identity()

    def forward(self, x: Tensor, turn: Rotation, attend: Attend) -> Tensor:
        # The number of heads is left open: tensor parallelism gives each rank only some.
        q, k, v = (project(x).unflatten(-1, (-1, self.head_dim)) for project in (self.q, self.k, self.v))
        out = attend(self.layer, rotate(self.q_norm(q), turn), rotate(self.k_norm(k), turn), v)
        return self.o(out.flatten(-2))


class MLP(nn.Module):
    def __init__(self, config: PapaganConfig) -> None:
        super().__init__()
        self.approximate = "tanh" if config.mlp == "gelu_tanh" else "none"
        self.gate = nn.Linear(config.width, config.mlp_width, bias=config.mlp_bias) if config.mlp == "swiglu" else None
        self.up = nn.Linear(config.width, config.mlp_width, bias=config.mlp_bias)
        self.down = nn.Linear(config.mlp_width, config.width, bias=config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is None:
            return self.down(F.gelu(self.up(x), approximate=self.approximate))
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, config: PapaganConfig, layer: int) -> None:
        super().__init__()
        self.parallel_residual = config.parallel_residual
        self.attn_norm = _norm(config)
        self.attn = Attention(config, layer)
        self.mlp_norm = _norm(config)
        self.mlp = MLP(config)

    def forward(self, x: Tensor, turn: Rotation, attend: Attend) -> Tensor:
        attended = x + self.attn(self.attn_norm(x), turn, attend)
        return attended + self.mlp(self.mlp_norm(x if self.parallel_residual else attended))


class Papagan(nn.Module):
    """Token ids to hidden states. `logits` applies the head, so that callers pay only for the rows they need."""

    def __init__(self, config: PapaganConfig) -> None:
        super().__init__()
        self.config = config
        # Given its memory, it skips a random start that costs seconds of imports on the meta device.
        self.embed = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, config.width), freeze=False)
        self.blocks = nn.ModuleList(Block(config, layer) for layer in range(config.layers))
        self.norm = _norm(config)
        # A tied model has no head of its own, so no file can hold a second copy that drifts from the first.
        self.head = None if config.tied else nn.Linear(config.width, config.vocab_size, bias=False)
        if not self.embed.weight.is_meta:
            self.reset_parameters()

    @classmethod
    def skeleton(cls, config: PapaganConfig) -> "Papagan":
        """The model with shapes but no memory."""
        with torch.device("meta"):
            return cls(config)

    def reset_parameters(self) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                # Every block adds twice to the residual stream; this keeps its size the same at any depth.
                writes_residual = name.endswith((".o", ".down"))
                nn.init.normal_(module.weight, std=0.02 / math.sqrt(2 * self.config.layers if writes_residual else 1))
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)
            if isinstance(module, nn.RMSNorm | nn.LayerNorm):
                module.reset_parameters()

    def forward(self, tokens: Tensor, positions: Tensor | None = None, attend: Attend = causal_attention) -> Tensor:
        if positions is None:
            positions = torch.arange(tokens.shape[-1], device=tokens.device)
        turn = rotation(self.config, positions)
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, turn, attend)
        return self.norm(x)

    @property
    def head_weight(self) -> Tensor:
        return self.embed.weight if self.head is None else self.head.weight

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.head_weight)

    @torch.no_grad()
    def generate(
        self,
        ids: Tensor,
        max_new_tokens: int = 100,
        temperature: float = 0.7,
        top_k: int | None = 40,
        eos_id: int | None = 2,
    ) -> Tensor:
        """`ids` ([batch, tokens]) with new tokens appended, up to Papağan's EOS. `papagan.load` is the fast way."""
        context = self.config.context
        if ids.ndim != 2 or not 0 < ids.shape[1] <= context:
            raise PapaganError(f"ids must be shaped [batch, 1 to {context} tokens], not {list(ids.shape)}.")
        cache, read = GrowingCache(), 0
        ended = torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
        for length in range(ids.shape[1], min(ids.shape[1] + max_new_tokens, context)):
            hidden = self(ids[:, read:], torch.arange(read, length, device=ids.device), cache)
            tokens = draw(self.logits(hidden[:, -1]), temperature, top_k)
            if eos_id is not None:
                ended |= tokens == eos_id
                tokens = tokens.masked_fill(ended, eos_id)
            ids, read = torch.cat([ids, tokens[:, None]], dim=1), length
            if ended.all():
                break
        return ids
