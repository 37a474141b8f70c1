"""Triton kernels, each beside the code that launches it. All sum in float32, whatever the type of their tensors."""

from functools import cache

import torch


@cache
def has_tensor_cores(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether `tl.dot` uses them: it does for 16 bits, from Ampere on. Without them its tiles must be small."""
    return dtype != torch.float32 and (device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0))
