"""The model rearranged for serving: four projections a block, with q, k, v in one and gate, up in another."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from papagan.backends.torch.projection import Norm, Projection
from papagan.machine import return_freed_memory
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Block, Papagan

# (layer, [tokens, query + key + value heads, head_dim]) -> [tokens, heads * head_dim]; it applies RoPE and caches.
PagedAttend = Callable[[int, Tensor], Tensor]
MakeProjection = Callable[[Tensor, Tensor | None, Norm | None, str | None], Projection]


class FusedBlock(NamedTuple):
    projections: tuple[Projection, ...]  # qkv, out, up, down
    head_norms: tuple[nn.Module, nn.Module] | None


class FusedModel:
    """Built block by block as the weights are read, so that only a block or two ever exist twice."""

    def __init__(
        self,
        config: PapaganConfig,
        weights: Iterable[tuple[str, Tensor]],
        make: MakeProjection,
        activations: torch.dtype,
    ) -> None:
        self.config, self.dtype, self._make = config, activations, make
        model = Papagan.skeleton(config).requires_grad_(False)
        self.parameters = sum(weight.numel() for weight in model.parameters())
        stream, layers, lock = iter(weights), itertools.count(), threading.Lock()
        self.embedding = next(stream)[1]
        if config.tied:  # the largest matrix, packed while memory is still empty; its norm is filled in below
            self.head = make(self.embedding, None, model.norm, None)

        @torch.inference_mode()
        def fuse_next(_: int) -> tuple[int, FusedBlock]:
            with lock:
                return_freed_memory()
                with torch.device("meta"):
                    block = Block(config, layer := next(layers)).requires_grad_(False)
                own = itertools.islice(stream, len(block.state_dict()))
                block.load_state_dict({name.removeprefix(f"blocks.{layer}."): w for name, w in own}, assign=True)
            return layer, self._fuse(block)

        # Packing uses one core, and takes longer than reading the file.
        with ThreadPoolExecutor(min(2, torch.get_num_threads()) if self.embedding.is_cpu else 1) as pool:
            fused = dict(pool.map(fuse_next, range(config.layers)))
        self.blocks = [fused[layer] for layer in range(config.layers)]
        rest = dict(stream)
        if not config.tied:
            self.head = make(rest.pop("head.weight"), None, model.norm, None)
        model.norm.load_state_dict({name.removeprefix("norm."): w for name, w in rest.items()}, assign=True)
        model.norm.to(activations)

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

    def with_projections(
        self, remake: Callable[[Projection], Projection], each: Callable[..., Iterator[Projection]] = map
    ) -> "FusedModel":
        """The same model, multiplied in another way. `each` is `map`, or a pool's."""
        made = each(remake, [self.head, *(part for block in self.blocks for part in block.projections)])
        other = copy(self)
        other.head = next(made)
        other.blocks = [block._replace(projections=tuple(itertools.islice(made, 4))) for block in self.blocks]
        return other

    def hidden(self, tokens: Tensor, attend: PagedAttend) -> Tensor:
        """The stream before the last norm, which belongs to `head`."""
        config, count = self.config, len(tokens)
        x = self.embedding.index_select(0, tokens).to(self.dtype)
        for layer, block in enumerate(self.blocks):
            project, out, up, down = block.projections
            qkv = project(x).view(count, -1, config.head_dim)
            if block.head_norms is not None:
                q, k, _ = qkv.split([config.heads, config.n_kv_heads, config.n_kv_heads], dim=1)
                for heads, norm in zip((q, k), block.head_norms, strict=True):
                    heads.copy_(norm(heads))
            attended = out(attend(layer, qkv), x)
            x = down(up(x if config.parallel_residual else attended), attended)
        return x
