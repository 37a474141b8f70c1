"""Writing a trainer's state into a checkpoint folder, and reading it back on any layout."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from papagan.formats.folder.names import part_of
from papagan.formats.folder.tensor_files import open_tensors, read_weights, save_tensors
from papagan.formats.folder.writer import write_description, write_shard
from papagan.model.config import parameter_shapes
from papagan_training.train.trainer import Diverged, Trainer
from papagan_training.train.world import local, local_part, whole


def write_state(trainer: Trainer, folder: Path) -> None:
    """Every process calls this. They gather a block each and write side by side, so none holds more than a block."""
    job, world, layout = trainer.job, trainer.world, trainer.layout
    if world.sum(sum((~local(weight).isfinite()).any() for weight in trainer.weights.values()))[0]:
        raise Diverged("A weight is not a finite number.")
    units = ["adapter"] if job.tuning else list(dict.fromkeys(map(part_of, parameter_shapes(job.config))))
    files = {unit: f"{n:05}-of-{len(units):05}.safetensors" for n, unit in enumerate(units, 1)}
    held: dict[str, list[str]] = {}
    for name in filter(layout.saves, trainer.weights):
        held.setdefault("adapter" if job.tuning else part_of(name), []).append(name)

    def write(unit: str, weights: dict[str, Tensor], moments: dict[str, Tensor]) -> None:
        if job.tuning:
            job.tuning.write(folder, layout.model, weights)
        else:
            write_shard(folder / f"model-{files[unit]}", job.config, weights)
        save_tensors(folder / f"optimizer-{files[unit]}", moments)

    with world.together():
        failure, pending = None, None
        for n, (unit, names) in enumerate(held.items(), 1):
            mine = (n - 1) % layout.stage_size == world.rank % layout.stage_size
            weights = _gather(((name, trainer.weights[name]) for name in names), mine)
            moments = _gather(_moments(trainer, names), mine)
            if mine:
                pending = partial(write, unit, weights, moments)
            if pending and (n % layout.stage_size == 0 or n == len(held)):
                # A process that cannot write still gathers, or the others would wait for it.
                failure, pending = failure or _failure_of(pending), None
        if failure:
            raise failure
        if world.first:
            shards = None if job.tuning else {unit: f"model-{name}" for unit, name in files.items()}
            write_description(folder, job.config, torch.float32, job.assets, shards)


def _moments(trainer: Trainer, names: list[str]) -> Iterable[tuple[str, Tensor]]:
    for name in names:
        for optimizer in trainer.optimizers:
            for key, value in sorted(optimizer.state.get(trainer.weights[name], {}).items()):
                yield f"{name}/{key}", value


def _gather(tensors: Iterable[tuple[str, Tensor]], keep: bool) -> dict[str, Tensor]:
    gathered = ((name, whole(tensor.detach())) for name, tensor in tensors)
    return {name: tensor.cpu() for name, tensor in gathered if keep}


def _failure_of(write: Callable[[], None]) -> Exception | None:
    try:
        write()
    except (OSError, SafetensorError) as error:
        return error
    return None


def read_state(trainer: Trainer, folder: Path) -> None:
    job = trainer.job
    trainer.fill(job.tuning.read(folder, job.config) if job.tuning else read_weights(folder, job.config))
    states: Mapping[Tensor, dict[str, Tensor]] = {
        weight: optimizer.state[weight]
        for optimizer in trainer.optimizers
        for group in optimizer.param_groups
        for weight in group["params"]
    }
    for path in sorted(folder.glob("optimizer-*.safetensors")):
        with open_tensors(path) as file:
            for entry in file.keys():  # noqa: SIM118 (not a dict)
                name, key = entry.split("/")
                if name not in trainer.weights:
                    continue
                weight, value = trainer.weights[name], file.get_tensor(entry)
                if value.ndim == 0:
                    states[weight][key] = value.to(trainer.world.device, copy=True)
                else:
                    states[weight][key] = torch.zeros_like(weight)
                    local(states[weight][key]).copy_(local_part(value, weight))
