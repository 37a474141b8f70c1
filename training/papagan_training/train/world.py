"""The processes of a run: one, or all that `--processes` or torchrun started."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from papagan.devices import pick_device
from papagan.errors import PapaganError
from papagan_training.train.launch import RENDEZVOUS, launched


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def sum(self, *values: Tensor | float) -> list[float]:
        """Each value added up over the processes. This waits for the device."""
        total = torch.cat([torch.as_tensor(v, dtype=torch.float32, device=self.device).reshape(1) for v in values])
        if self.size > 1:
            dist.all_reduce(total)
        return total.tolist()

    def least(self, value: int) -> int:
        least = torch.tensor(value, device=self.device)
        if self.size > 1:
            dist.all_reduce(least, dist.ReduceOp.MIN)
        return int(least)

    @contextmanager
    def together(self) -> Iterator[None]:
        """No process leaves the block before all have done it, and if it fails in one it fails in all."""
        try:
            yield
        except Exception:
            self.sum(1)
            raise
        if self.sum(0)[0]:
            raise PapaganError("Another process of this run failed. Its message names the cause.")

    @contextmanager
    def leaving_at_once(self, unless: type[BaseException]) -> Iterator[None]:
        """After a failure, exit without closing the group: that waits for calls in which the others may be stuck."""
        try:
            yield
        except BaseException as error:
            if self.size > 1 and not isinstance(error, unless):
                atexit.unregister(dist.destroy_process_group)
            raise


def join(device_name: str) -> World:
    device, (rank, size) = pick_device(device_name), launched()
    if size > 1 and device.type == "mps":
        raise PapaganError("Apple's GPU cannot be shared by several processes. Run one, or give --device cpu.")
    if size > 1 and device.type == "cuda":
        index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
        if index >= count:
            raise PapaganError(f"This machine has {count} GPUs, so it can run {count} processes at most.")
        device = torch.device("cuda", index)
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    if size > 1 and not dist.is_initialized():
        # The others wait while the first process exports, which takes long for a large model on a slow disk.
        backend, bound = ("nccl", device) if device.type == "cuda" else ("gloo", None)
        dist.init_process_group(backend, os.environ.get(RENDEZVOUS), timedelta(hours=1), size, rank, device_id=bound)
        atexit.register(dist.destroy_process_group)
    return World(device, rank, size)


# Sharded tensors are known by their attribute, as importing DTensor costs a single process a second for nothing.
def mesh_of(tensor: Tensor) -> "dist.device_mesh.DeviceMesh | None":
    return getattr(tensor, "device_mesh", None)


def local(tensor: Tensor) -> Tensor:
    """The part that this process holds, sharing its memory."""
    return tensor if mesh_of(tensor) is None else tensor.detach().to_local()  # type: ignore[attr-defined]


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor. Every process that holds a part must call this."""
    return tensor if mesh_of(tensor) is None else tensor.full_tensor()  # type: ignore[attr-defined]


def local_part(tensor: Tensor, like: Tensor) -> Tensor:
    """This process's part of a whole tensor that is divided as `like` is. No messages are sent."""
    mesh = mesh_of(like)
    if mesh is None:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    placements = like.placements  # type: ignore[attr-defined]
    return distribute_tensor(tensor.contiguous(), mesh, placements, src_data_rank=None).to_local()
