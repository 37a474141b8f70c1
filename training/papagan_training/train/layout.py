"""How a model lies on the devices. `Layout` is one process; `parallel.Sharded` is many."""

import torch
from torch import Tensor, nn

from papagan.errors import PapaganError
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Papagan
from papagan_training.train.cpu import speed_up_block
from papagan_training.train.learner import Learner, prepare_block
from papagan_training.train.objectives import Batch, Objective, Part
from papagan_training.train.settings import Parallel
from papagan_training.train.world import World


def data_processes(parallel: Parallel, config: PapaganConfig, processes: int) -> int:
    """How many processes divide each batch, after checking that the layout is possible."""
    needed = parallel.pipeline * parallel.tensor * parallel.replicas
    if processes % needed:
        raise PapaganError(
            f"This layout (pipeline {parallel.pipeline}, tensor {parallel.tensor}, replicas {parallel.replicas}) needs "
            f"a multiple of {needed} processes, not {processes}. Start them with --processes, or torchrun."
        )
    if parallel.pipeline > config.layers:
        raise PapaganError(f"{config.layers} layers cannot fill a pipeline of {parallel.pipeline} stages.")
    for name, size in (("key heads", config.n_kv_heads), ("MLP width", config.mlp_width)):
        if size % parallel.tensor:
            raise PapaganError(f"parallel.tensor ({parallel.tensor}) must divide the model's {name} ({size}).")
    return processes // (parallel.pipeline * parallel.tensor)


class Layout:
    part = Part()
    loss_copies = 1  # processes that compute the same loss

    def __init__(self, model: Papagan, world: World, dtype: torch.dtype, *, recompute: bool, compiled: bool) -> None:
        self.world, self.model = world, model
        self.learner = Learner(model, dtype, compiled=compiled)
        self.stage_size = world.size  # processes that hold parts of the same layers
        self._cut()
        for block in model.blocks:
            if world.device.type == "cpu" and world.size == 1 and not compiled:
                speed_up_block(block, dtype)
            prepare_block(block, recompute=recompute, compiled=compiled)
        self._shard()
        if any(weight.is_meta for weight in model.parameters()):
            model.to_empty(device=world.device)
        elif world.size == 1:
            model.to(world.device)
        self.weights: dict[str, nn.Parameter] = {self._name(name): weight for name, weight in model.named_parameters()}

    def _cut(self) -> None:
        """Divide the layers, and each layer, among the processes."""

    def _shard(self) -> None:
        """Divide what is left among those that share the batch."""

    def _name(self, name: str) -> str:
        """A parameter's name in the whole model."""
        return name

    def saves(self, name: str) -> bool:
        return True

    def copies(self, name: str) -> int:
        """How many processes hold each value of this parameter."""
        return 1

    def learn(self, objective: Objective, batches: list[Batch], scale: float) -> Tensor:
        """Add up the gradients of `scale` times the batches' loss, and return this process's share of that loss."""
        total = torch.zeros(1, device=self.world.device)
        for batch in batches:
            loss = objective.loss(self.learner, batch.to(self.world.device), scale)
            loss.backward()
            total += loss.detach()
        return total

    @torch.no_grad()
    def measure(self, objective: Objective, batches: list[Batch]) -> Tensor:
        return torch.stack([objective.measure(self.learner, batch.to(self.world.device)) for batch in batches]).sum(0)
