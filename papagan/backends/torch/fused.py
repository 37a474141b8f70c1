"""The model rearranged for serving: four projections a block, with q, k, v in one and gate, up in another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from papagan.backends.torch.adapters import Adapter, AdapterRows, LowRank, join_adapters
from papagan.backends.torch.projection import Norm, Projection
from papagan.model.config import PapaganConfig, parameter_shapes
from papagan.model.key_bias import key_bias_mask

# (layer, [tokens, query + key + value heads, head_dim]) -> [tokens, heads * head_dim]; it applies RoPE and caches.
PagedAttend = Callable[[int, Tensor], Tensor]


class FusedBlock(NamedTuple):
    projections: tuple[Projection, ...]  # qkv, out, up, down
    head_norms: tuple[Norm, Norm] | None  # of queries and keys


@dataclass
class FusedModel:
    config: PapaganConfig
    dtype: torch.dtype
    embedding: Tensor
    embedding_low_rank: LowRank | None
    blocks: list[FusedBlock]
    head: Projection  # with the last norm
    adapters: int  # how many

    def hidden(self, tokens: Tensor, attend: PagedAttend, adapter_numbers: Tensor | None = None) -> Tensor:
        """The residual stream after the last block, in float32."""
        config = self.config
        adapters = None if adapter_numbers is None else AdapterRows(adapter_numbers)
        x = self.embedding.index_select(0, tokens).float()
        if adapters is not None and self.embedding_low_rank is not None:
            x += self.embedding_low_rank.look_up(tokens, adapters)
        for layer, block in enumerate(self.blocks):
            project, out, up, down = block.projections
            qkv = project(x, None, adapters).view(len(tokens), -1, config.head_dim)
            if block.head_norms is not None:
                q, k, _ = qkv.split([config.heads, config.n_kv_heads, config.n_kv_heads], dim=1)
                for heads, norm in zip((q, k), block.head_norms, strict=True):
                    heads.copy_(norm(heads))
            attended = out(attend(layer, qkv), x, adapters)
            inner = up(x if config.parallel_residual else attended, None, adapters)
            x = down(inner, attended, adapters)
        return x

    def logits(self, hidden: Tensor, adapter_numbers: Tensor | None = None) -> Tensor:
        return self.head(hidden, None, None if adapter_numbers is None else AdapterRows(adapter_numbers))

    def with_projections(self, remake: Callable[[Projection], Projection]) -> Self:
        """The same model on projections that give float32 by themselves, and so need no widened head."""
        blocks = [block._replace(projections=tuple(map(remake, block.projections))) for block in self.blocks]
        weight = self.embedding if self.config.tied else self.head.weight.to(self.dtype)
        return replace(self, blocks=blocks, head=remake(replace(self.head, weight=weight, dtype=self.dtype)))

    @property
    def weight_bytes(self) -> int:
        """Of every tensor of the base model that is held, once."""
        projections = [self.head, *(part for block in self.blocks for part in block.projections)]
        norms = [part.norm for part in projections if part.norm is not None]
        norms += [norm for block in self.blocks for norm in block.head_norms or ()]
        held: list[Tensor | None] = [self.embedding]
        held += [tensor for part in projections for tensor in (part.weight, part.bias, part.scales)]
        held += [tensor for norm in norms for tensor in (norm.weight, norm.bias)]
        return sum({id(tensor): tensor.nbytes for tensor in held if tensor is not None}.values())


class Fuser:
    """Builds a `FusedModel` as the weights are read, so that no more than a block ever exists twice."""

    def __init__(
        self,
        config: PapaganConfig,
        weights: Iterable[tuple[str, Tensor]],
        dtype: torch.dtype,
        device: torch.device,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        self._config, self._dtype, self._device, self._adapters = config, dtype, device, adapters
        self._shapes = parameter_shapes(replace(config, tied=False))  # adapters change even a tied head apart
        self._stream = iter(weights)
        self._read: dict[str, Tensor] = {}

    def model(self, int8: bool = False) -> FusedModel:
        config = self._config
        embedding = self._take("embed.weight", self._dtype)
        embedding_low_rank = self._low_rank(["embed"], torch.float32)
        blocks = [self._block(f"blocks.{layer}.", int8) for layer in range(config.layers)]
        # Plain torch rounds a product to the type of its weights. Pythia's logits lie near 1,000, where bfloat16
        # counts in fours, so the head is widened. For the same reason it is never in 8 bits.
        weight = embedding if config.tied else self._take("head.weight", self._dtype)
        low_rank = self._low_rank(["head"], torch.float32)
        head = Projection(weight.float(), torch.float32, norm=self._norm("norm"), low_rank=low_rank)
        return FusedModel(config, self._dtype, embedding, embedding_low_rank, blocks, head, len(self._adapters))

    def _block(self, prefix: str, int8: bool) -> FusedBlock:
        config = self._config
        inner = ["mlp.gate", "mlp.up"] if config.mlp == "swiglu" else ["mlp.up"]
        qkv = self._projection(prefix, ["attn.q", "attn.k", "attn.v"], "attn_norm")
        if qkv.bias is not None:
            mask = torch.tensor(key_bias_mask(config), device=self._device)
            qkv.bias.narrow(0, config.heads * config.head_dim, len(mask)).mul_(mask)
        projections = (
            qkv,
            self._projection(prefix, ["attn.o"]),
            self._projection(prefix, inner, "mlp_norm", config.mlp),
            self._projection(prefix, ["mlp.down"]),
        )
        head_norms = (
            (self._norm(f"{prefix}attn.q_norm"), self._norm(f"{prefix}attn.k_norm")) if config.qk_norm else None
        )
        return FusedBlock(tuple(part.to_int8() if int8 else part for part in projections), head_norms)

    def _projection(
        self, prefix: str, parts: list[str], norm: str | None = None, activation: str | None = None
    ) -> Projection:
        names = [prefix + part for part in parts]
        weight = torch.cat([self._take(f"{name}.weight", self._dtype) for name in names])
        biases = [self._take(f"{name}.bias") for name in names if f"{name}.bias" in self._shapes]
        return Projection(
            weight,
            self._dtype,
            torch.cat(biases) if biases else None,
            None if norm is None else self._norm(prefix + norm),
            activation,
            self._low_rank(names, self._dtype),
        )

    def _norm(self, name: str) -> Norm:
        bias = self._take(f"{name}.bias") if f"{name}.bias" in self._shapes else None
        return Norm(self._take(f"{name}.weight"), bias, self._config.norm_eps)

    def _low_rank(self, names: list[str], dtype: torch.dtype) -> LowRank | None:
        outputs = {f"{name}.weight": self._shapes[f"{name}.weight"][0] for name in names}
        return join_adapters(self._adapters, outputs, dtype, self._device)

    def _take(self, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        """A copy, since the tensor that was read may still be a view of its file."""
        while name not in self._read:
            found, tensor = next(self._stream)
            self._read[found] = tensor
        return self._read.pop(name).to(self._device, dtype, copy=True)
