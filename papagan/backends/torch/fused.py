"""A loaded model rearranged for serving: four projections a block, with q, k, v in one and gate, up in another."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from papagan.backends.torch.projection import Norm, Projection
from papagan.model import Papagan
from papagan.model.transformer import Block

# (layer, [tokens, query + key + value heads, head_dim]) -> [tokens, heads * head_dim]; it applies RoPE and caches.
PagedAttend = Callable[[int, Tensor], Tensor]
MakeProjection = Callable[[Tensor, Tensor | None, Norm | None, str | None], Projection]


class FusedBlock(NamedTuple):
    projections: tuple[Projection, ...]  # qkv, out, up, down
    head_norms: tuple[nn.Module, nn.Module] | None


class FusedModel:
    """Takes the model apart block by block, so that only a few blocks exist twice at any time."""

    def __init__(self, model: Papagan, make: MakeProjection, activations: torch.dtype) -> None:
        self.config = model.config
        self.dtype = activations
        self._make = make
        model.requires_grad_(False)
        self.embedding = model.embed.weight.data
        self.head = make(model.head_weight.data, None, model.norm.to(activations), None)
        blocks = cast(list[Block | None], list(model.blocks))
        del model.blocks, model.head

        def fuse(layer: int) -> FusedBlock:
            block, blocks[layer] = cast(Block, blocks[layer]), None
            with torch.inference_mode():
                return self._fuse(block)

        # Packing uses one core, and takes longer than reading the file.
        with ThreadPoolExecutor(min(2, torch.get_num_threads()) if self.embedding.is_cpu else 1) as pool:
            self.blocks = list(pool.map(fuse, range(len(blocks))))

    def _fuse(self, block: Block) -> FusedBlock:
        attn, mlp = block.attn, block.mlp
        projections = (
            self._join([attn.q, attn.k, attn.v], block.attn_norm),
            self._join([attn.o]),
            self._join([mlp.up] if mlp.gate is None else [mlp.gate, mlp.up], block.mlp_norm, self.config.mlp),
            self._join([mlp.down]),
        )
        head_norms = (attn.q_norm.to(self.dtype), attn.k_norm.to(self.dtype)) if self.config.qk_norm else None
        return FusedBlock(projections, head_norms)

    def _join(self, linears: list[nn.Linear], norm: Norm | None = None, activation: str | None = None) -> Projection:
        weight = torch.cat([linear.weight for linear in linears])
        bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        return self._make(weight, bias, None if norm is None else norm.to(self.dtype), activation)

    @property
    def weight_bytes(self) -> int:
        """What one step reads."""
        return self.head.weight_bytes + sum(part.weight_bytes for block in self.blocks for part in block.projections)

    def with_projections(self, make: MakeProjection) -> "FusedModel":
        """The same unpacked weights, multiplied in another way."""

        def remake(old: Projection) -> Projection:
            return make(old.weight, old.bias, old.norm, old.activation)

        other = copy(self)
        other.head = remake(self.head)
        other.blocks = [FusedBlock(tuple(map(remake, block.projections)), block.head_norms) for block in self.blocks]
        return other

    def hidden(self, tokens: Tensor, attend: PagedAttend) -> Tensor:
        """The stream before the last norm, which belongs to `head`."""
        config = self.config
        x = self.embedding.index_select(0, tokens).to(self.dtype)
        for layer, block in enumerate(self.blocks):
            project, out, up, down = block.projections
            qkv = project(x).view(len(x), -1, config.head_dim)
            if block.head_norms is not None:
                q, k, _ = qkv.split([config.heads, config.n_kv_heads, config.n_kv_heads], dim=1)
                for heads, norm in zip((q, k), block.head_norms, strict=True):
                    heads.copy_(norm(heads))
            attended = out(attend(layer, qkv), x)
            x = down(up(x if config.parallel_residual else attended), attended)
        return x
