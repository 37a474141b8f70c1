"""Making a CPU fast at training: threads, the allocator, and the quickest library for each product."""

import ctypes
import platform

import torch
from torch import Tensor

from papagan.machine import usable_cores


def prepare_processor(threads: int | None) -> None:
    torch.set_num_threads(threads or min(torch.get_num_threads(), usable_cores()))
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh and handed back, and the kernel clears its pages each step.
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**25)


def product(left: Tensor, right: Tensor) -> Tensor:
    return left @ right
