"""The devices and number types that torch finds, and copies to them."""

import numpy as np
import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.options import parse_device


def pick_device(name: str = "auto") -> torch.device:
    """The best device, or the named one. One that was asked for and is absent is an error, never a fallback."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, index = parse_device(name)
    if kind == "cuda" and (index or 0) >= torch.cuda.device_count():
        why = f"sees {torch.cuda.device_count()} CUDA devices" if torch.version.cuda else "was built without CUDA"
        raise PapaganError(
            f"--device {name} was asked for, but torch {torch.__version__} {why}. `papagan doctor` gives the cure."
        )
    if kind == "mps" and not torch.backends.mps.is_available():
        raise PapaganError("--device mps was asked for, but this machine has no Apple GPU that torch can use.")
    return torch.device("cuda", index or 0) if kind == "cuda" else torch.device(kind)


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16 itself; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def pinned(values: np.ndarray, device: torch.device) -> Tensor:
    """`values` in memory from which `device` can copy while the host goes on."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """A copy that does not wait for the work queued on a CUDA device."""
    return pinned(values, device).to(device, non_blocking=device.type == "cuda")
