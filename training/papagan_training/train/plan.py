"""Fitting a run to its hardware: number type, micro-batch, memory and expected time."""

import os
import re
import time
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import torch

from papagan.devices import describe_device, has_bfloat16
from papagan.errors import PapaganError
from papagan.machine import free_memory
from papagan.model.config import PapaganConfig, parameter_count
from papagan.model.transformer import Papagan
from papagan_training.train.attention import QUERY_BLOCK
from papagan_training.train.cpu import product
from papagan_training.train.job import Job
from papagan_training.train.layout import data_processes
from papagan_training.train.loss import SLICE_LOGITS
from papagan_training.train.world import World

# Dense 16-bit TFLOP/s from NVIDIA's data sheets. The first that a device's name holds counts.
_PEAKS = {
    **{"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312},
    **{"L40S": 362, "L40": 181, "L4": 121, "V100": 125, "Tesla T4": 65},
}
_EXPECTED_MFU = {"cuda": 0.4, "mps": 0.4, "cpu": 0.6}
_USABLE_MEMORY = 0.85  # the rest is for the allocator's gaps and the kernels' own buffers
_KEPT_WHEN_COMPILED = 0.75  # fused kernels keep no float32 copies inside the norms, nor one cast for each layer
_CPU_MICRO_TOKENS = 2048  # larger batches fall out of the cache and gain nothing


@dataclass(frozen=True)
class Plan:
    parameters: int
    trainable: int
    steps: int
    tokens: int
    lr: float
    device: str
    processes: int
    precision: str
    compile: bool
    activation_checkpointing: bool
    micro_batch_tokens: int
    memory: int  # bytes a process, estimated
    free_memory: int
    flops_per_token: float
    peak_flops: float  # of all processes

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @property
    def seconds(self) -> float:
        kind = self.device.split(":")[0]
        return self.tokens * self.flops_per_token / (self.peak_flops * _EXPECTED_MFU[kind])


def make_plan(job: Job, world: World) -> Plan:
    settings, config, device = job.settings, job.config, world.device
    sharing = data_processes(job.parallel, config, world.size)
    dtype = choose_dtype(job, device)
    model = Papagan.skeleton(config)
    parameters = parameter_count(config)
    if job.tuning:
        job.tuning.apply(model)
    trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    compiled = job.kind == "pretrain" and _has_triton(device) if settings.compile is None else settings.compile
    room = world.least(_room(world))
    fixed = _fixed_memory(job, world, dtype, parameters, trainable)
    spare = room * _USABLE_MEMORY - fixed

    def token_bytes(recompute: bool) -> int:
        # The first of a pipeline's stages holds a batch for each stage, so stages save nothing here.
        eager = activation_bytes(config, dtype, recompute, job.parallel.tensor)
        if device.type == "cpu" and not compiled:  # attention keeps its probabilities
            keys = (job.objective.longest + QUERY_BLOCK) // 2
            return eager + (2 if recompute else config.layers) * config.heads * keys * dtype.itemsize
        return round(eager * _KEPT_WHEN_COMPILED) if compiled and not recompute else eager

    # A pipeline idles while it fills and drains, so it wants several batches for each stage.
    wanted = job.objective.step_tokens / sharing / (4 * job.parallel.pipeline) if job.parallel.pipeline > 1 else 2**16
    # On a CPU, free memory decides only recomputation, which changes no bit; another cut of the batch would.
    given = settings.micro_batch_tokens or (min(wanted, _CPU_MICRO_TOKENS) if device.type == "cpu" else None)
    recompute = settings.activation_checkpointing
    if recompute is None:
        recompute = token_bytes(False) * job.objective.micro_tokens(sharing, int(given or 1))[1] > spare
    micro, held = job.objective.micro_tokens(sharing, max(1, int(given or min(wanted, spare / token_bytes(recompute)))))
    return Plan(
        parameters=parameters,
        trainable=trainable,
        steps=job.steps,
        tokens=round(job.steps * job.objective.step_tokens),
        lr=job.lr,
        device=describe_device(device),
        processes=world.size,
        precision=str(dtype).removeprefix("torch."),
        compile=compiled,
        activation_checkpointing=recompute,
        micro_batch_tokens=micro,
        memory=fixed + token_bytes(recompute) * held,
        free_memory=room,
        flops_per_token=_flops_per_token(job, parameters),
        peak_flops=_peak_flops(device, dtype, torch.get_num_threads()) * world.size,
    )


def choose_dtype(job: Job, device: torch.device) -> torch.dtype:
    name = job.settings.precision
    if name == "auto" and job.start and job.config.norm == "layer":
        # Trained GPT-NeoX models have logits near 1,000 and very large keys, of which 16 bits keep too little.
        return torch.float32
    if name == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float16 if device.type == "cuda" else torch.float32
    if name == "bfloat16" and device.type != "cpu" and not has_bfloat16(device):
        raise PapaganError(f"{describe_device(device)} has no bfloat16. Leave precision at auto.")
    return getattr(torch, name)


def _has_triton(device: torch.device) -> bool:
    """torch.compile refuses GPUs before Volta, such as the P100."""
    return device.type == "cuda" and bool(find_spec("triton")) and torch.cuda.get_device_capability(device) >= (7, 0)


def _room(world: World) -> int:
    if world.device.type == "cuda":
        torch.cuda.empty_cache()  # or what an earlier run in this process has freed would count as taken
        return torch.cuda.mem_get_info(world.device)[0]
    if world.device.type == "mps":
        return torch.mps.recommended_max_memory()
    return free_memory() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _fixed_memory(job: Job, world: World, dtype: torch.dtype, parameters: int, trainable: int) -> int:
    config = job.config
    tables = config.vocab_size * config.width
    # Weights, gradients and AdamW's two moments, of which Muon spares one on the blocks.
    state = 16 * trainable
    if job.settings.optimizer.name == "muon" and not job.tuning:
        state -= 4 * (parameters - tables * (1 if config.tied else 2))
    if job.tuning:
        state += parameters * (dtype.itemsize if world.size == 1 else 4)
        working = 0
    else:
        working = 12 * tables  # the head's gradient on its way
        if world.size == 1 and dtype != torch.float32:
            working += 2 * parameters  # autocast's copies
    if job.parallel.pipeline > 1:  # a stage's weights and gradients stay gathered through a step
        working += (dtype.itemsize + 4) * parameters // (job.parallel.pipeline * job.parallel.tensor)
    elif world.size > 1:
        working += 16 * parameters // config.layers // job.parallel.tensor + 8 * tables
    return state * job.parallel.replicas // world.size + working + 12 * SLICE_LOGITS[world.device.type]


def activation_bytes(config: PapaganConfig, dtype: torch.dtype, recompute: bool, tensor: int = 1) -> int:
    """What a token keeps for the backward pass, without compilation."""
    heads = config.heads * config.head_dim
    divided = (6 if config.qk_norm else 4) * heads + (4 if config.mlp == "swiglu" else 2) * config.mlp_width
    # Each norm keeps two float32 values; float32 layers share their input, autocast copies it for each.
    block = 16 * config.width + dtype.itemsize * (
        (2 if dtype == torch.float32 else 5) * config.width + divided // tensor
    )
    return config.layers * (4 * config.width if recompute else block) + 2 * block


def _flops_per_token(job: Job, parameters: int) -> float:
    """As in PaLM's definition of MFU: attention counts in full, recomputation not at all."""
    config = job.config
    head = config.vocab_size * config.width
    used = parameters - head * (1 if config.tied else 2) + head * job.objective.target_share
    return (4 if job.tuning else 6) * used + 12 * config.layers * config.heads * config.head_dim * job.objective.typical


def rated_flops(gpu: str) -> float | None:
    return next((peak * 1e12 for known, peak in _PEAKS.items() if re.search(rf"{known}(?!\d)", gpu)), None)


@cache
def _peak_flops(device: torch.device, dtype: torch.dtype, threads: int) -> float:
    """A known GPU's rating, or else the best of some timed products."""
    rated = device.type == "cuda" and dtype != torch.float32 and rated_flops(torch.cuda.get_device_name(device))
    if rated:
        return rated
    if device.type != "cpu":
        tries = {4096: 6}
    elif dtype == torch.float32 or has_bfloat16(device):
        tries = {256: 60, 768: 6}  # on a busy machine, only a product shorter than a time slice runs undisturbed
    else:
        tries = {64: 6}  # emulated, and very slow
    best = 0.0
    for size, count in tries.items():
        x = torch.ones(size, size, dtype=dtype, device=device)
        for _ in range(count):
            start = time.perf_counter()
            product(x, x)[0, 0].item()
            best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return best
