"""The cores and the memory that this process may use."""

import ctypes
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Physical cores, less what affinity, OMP_NUM_THREADS or a container's quota withholds. More threads only spin."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal():
        cores = min(cores, max(1, int(asked)))
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory() -> int:
    """Bytes of main memory that this process could still take."""
    available = psutil.virtual_memory().available
    limit = _cgroup_numbers("memory.max") or _cgroup_numbers("memory/memory.limit_in_bytes")
    if limit:
        available = min(available, limit[0] - psutil.Process().memory_info().rss)
    return available


def cache_folder() -> Path:
    """Where compiled kernels are kept. It is the user's, so the installation itself can be read-only."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "papagan"
    return Path(os.path.expanduser(os.environ.get("PAPAGAN_CACHE") or usual))  # noqa: PTH111 (Path's raises with no home)


def return_freed_memory() -> None:
    """glibc keeps freed blocks that lie between live ones, which adds half again to a model that is being packed."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)


def _cgroup_numbers(*names: str) -> list[int]:
    """Empty where there is no container, or no limit."""
    try:
        return [int(word) for name in names for word in (_CGROUP / name).read_text(encoding="ascii").split()]
    except (OSError, ValueError):
        return []
