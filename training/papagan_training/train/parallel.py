"""FSDP2, alone or with pipeline and tensor parallelism, applied to the plain model from outside."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from papagan.model.transformer import Papagan
from papagan_training.train.layout import Layout, data_processes
from papagan_training.train.objectives import Batch, Objective, Part
from papagan_training.train.settings import Parallel
from papagan_training.train.world import World, local, mesh_of

_BY_COLUMN = ("attn.q", "attn.k", "attn.v", "mlp.gate", "mlp.up")
_BY_ROW = ("attn.o", "mlp.down")


class _Elsewhere(nn.Module):
    """Holds the place of a module of another stage, so that the rest keep their names."""

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return x


class Sharded(Layout):
    def __init__(self, model: Papagan, world: World, dtype: torch.dtype, parallel: Parallel, **options: bool) -> None:
        sharing = data_processes(parallel, model.config, world.size)
        # Tensor parallelism talks most, so its processes are neighbours; a pipeline's stages lie furthest apart.
        shape = (parallel.pipeline, parallel.replicas, sharing // parallel.replicas, parallel.tensor)
        self._mesh = init_device_mesh(world.device.type, shape, mesh_dim_names=("stage", "replica", "shard", "tensor"))
        self._stage, self._stages = self._mesh["stage"].get_local_rank(), parallel.pipeline
        self._schedule: Any = None
        self._tied_ends = None
        if model.config.tied and self._stages > 1:
            ends = self._mesh.mesh[[0, -1]].flatten(1).T.tolist()
            self._tied_ends, _ = dist.new_subgroups_by_enumeration(ends)
        self.part = Part(world.rank // parallel.tensor % sharing, sharing)
        self.loss_copies = parallel.tensor
        super().__init__(model, world, dtype, **options)

    def _cut(self) -> None:
        model, config = self.model, self.model.config
        self.stage_size = self.world.size // self._stages
        self.learner.last = self._stage == self._stages - 1
        for layer, block in enumerate(model.blocks):
            if layer * self._stages // config.layers != self._stage:
                model.blocks[layer] = _Elsewhere()
            elif self.loss_copies > 1:
                present = dict(block.named_modules())
                plan = {name: ColwiseParallel() for name in _BY_COLUMN if name in present}
                parallelize_module(block, self._mesh["tensor"], plan | {name: RowwiseParallel() for name in _BY_ROW})
        if self._stage > 0:
            model.set_submodule("embed", _Elsewhere())
        if not self.learner.last:
            model.set_submodule("norm", _Elsewhere())
            model.head = None
        elif config.tied and self._stage > 0:
            # The last stage's copy of the embedding. Both ends add their gradients, so the copies stay equal.
            model.head = nn.Linear(config.width, config.vocab_size, bias=False, device="meta")

    def _shard(self) -> None:
        mesh = self._mesh["replica", "shard"] if self._mesh["replica"].size() > 1 else self._mesh["shard"]
        # bfloat16 weights travel as such, and gradients are summed in float32.
        self._stream_dtype = torch.bfloat16 if self.learner.dtype == torch.bfloat16 else torch.float32
        policy = MixedPrecisionPolicy(self._stream_dtype, torch.float32, cast_forward_inputs=False)
        for block in self.model.blocks:
            if not isinstance(block, _Elsewhere):
                # A pipeline passes many small batches through each block: it gathers the weights once a step.
                fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=self._stages == 1)
        fully_shard(self.learner, mesh=mesh, mp_policy=policy, reshard_after_forward=False)

    def _name(self, name: str) -> str:
        return "embed.weight" if name == "head.weight" and self.model.config.tied else name

    def saves(self, name: str) -> bool:
        return name != "embed.weight" or self._stage == 0

    def copies(self, name: str) -> int:
        weight: Any = self.weights[name]
        parts = math.prod(
            weight.device_mesh.size(n) for n, how in enumerate(weight.placements) if not how.is_replicate()
        )
        return self.stage_size // parts * (2 if name == "embed.weight" and self._tied_ends else 1)

    def learn(self, objective: Objective, batches: list[Batch], scale: float) -> Tensor:
        total = super().learn(objective, batches, scale) if self._stages == 1 else self._learn_in_stages(batches, scale)
        for name, weight in self.weights.items():
            if weight.grad is None:
                continue
            gradient = local(weight.grad)
            if self.loss_copies > 1 and "tensor" not in mesh_of(weight).mesh_dim_names:  # type: ignore[union-attr,operator]
                # A norm of q or k sees only this process's heads, so its gradients add up. The other undivided
                # weights get the same gradient everywhere, and averaging keeps rounding from parting them.
                dist.all_reduce(gradient, group=self._mesh["tensor"].get_group())
                gradient /= 1 if name.endswith(("q_norm.weight", "k_norm.weight")) else self.loss_copies
            if name == "embed.weight" and self._tied_ends:
                dist.all_reduce(gradient, group=self._tied_ends)
        return total

    def _learn_in_stages(self, batches: list[Batch], scale: float) -> Tensor:
        """Only pretraining has pipelines, so the loss is the learner's own."""
        device = self.world.device
        if self._schedule is None:
            stage = PipelineStage(
                self.learner, self._stage, self._stages, device, group=self._mesh["stage"].get_group()
            )
            kind = Schedule1F1B if len(batches) >= self._stages else ScheduleGPipe
            # The last stage's output is the loss already, weighted by tokens.
            self._schedule = kind(stage, len(batches), loss_fn=lambda loss, _: loss, scale_grads=False)
        tokens = torch.cat([batch.tokens for batch in batches]).to(device)
        targets = torch.cat([batch.targets for batch in batches]).to(device)
        losses: list[Tensor] = []
        inputs = [tokens] if self._stage == 0 else []
        self._schedule.step(*inputs, targets=targets, scale=scale, target=targets, losses=losses, return_outputs=False)
        return sum((loss.detach() for loss in losses), torch.zeros(1, device=device))

    def measure(self, objective: Objective, batches: list[Batch]) -> Tensor:
        sums = super().measure(objective, batches) if self._stages == 1 else self._measure_in_stages(batches)
        # No backward pass follows to free the gathered weights.
        for module in self.learner.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        return sums

    @torch.no_grad()
    def _measure_in_stages(self, batches: list[Batch]) -> Tensor:
        """Forward only, handed down the stages: a schedule would insist on a training step's number of batches."""
        device, group = self.world.device, self._mesh["stage"].get_group()
        total = torch.zeros(1, device=device)
        for batch in batches:
            x, targets, *_ = batch.to(device)
            if self._stage > 0:
                x = torch.empty(*x.shape, self.model.config.width, dtype=self._stream_dtype, device=device)
                dist.recv(x, group=group, group_src=self._stage - 1)
            out = self.learner(x, targets, scale=1.0)
            if self.learner.last:
                total += out
            else:
                dist.send(out.to(self._stream_dtype).contiguous(), group=group, group_dst=self._stage + 1)
        return total
