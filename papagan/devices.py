"""What the machine has: devices, number types, cores and memory."""

import ctypes
import math
import os
from pathlib import Path

import psutil
import torch

from papagan.errors import PapaganError

_CGROUP = Path("/sys/fs/cgroup")


def pick_device(name: str = "auto") -> torch.device:
    """The best device, or the named one. One that was asked for and is absent is an error, never a fallback."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, index = parse_device(name)
    if kind == "cuda" and (index or 0) >= torch.cuda.device_count():
        why = f"sees {torch.cuda.device_count()} CUDA devices" if torch.version.cuda else "was built without CUDA"
        raise PapaganError(f"--device {name} was asked for, but torch {torch.__version__} {why}.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise PapaganError("--device mps was asked for, but this machine has no Apple GPU that torch can use.")
    return torch.device("cuda", index or 0) if kind == "cuda" else torch.device(kind)


def parse_device(name: str) -> tuple[str, int | None]:
    kind, colon, index = name.lower().partition(":")
    if kind not in ("auto", "cpu", "mps", "cuda") or (colon and not (kind == "cuda" and index.isdecimal())):
        raise PapaganError(f"--device is auto, cpu, mps, cuda or cuda:N, not '{name}'.")
    return kind, int(index) if colon else None


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16 itself; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return cpu_has("avx512_bf16", "amx_bf16")


def cpu_has(*features: str) -> bool:
    """Whether the processor has any of these."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in features)


def usable_cores() -> int:
    """Physical cores, less what affinity, OMP_NUM_THREADS or a container's quota withholds. More threads only spin."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        cores = min(cores, max(1, int(asked)))
    if quota := _cgroup_numbers("cpu.max"):
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory() -> int:
    """Bytes of main memory that this process could still take."""
    available = psutil.virtual_memory().available
    if limit := _cgroup_numbers("memory.max"):
        available = min(available, limit[0] - psutil.Process().memory_info().rss)
    return available


def return_freed_memory() -> None:
    """glibc keeps freed blocks that lie between live ones, which adds half again to a model that is being packed."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)


def _cgroup_numbers(name: str) -> list[int]:
    """Empty where there is no container, or no limit."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text(encoding="ascii").split()]
    except (OSError, ValueError):
        return []
