"""What stands between this machine and serving on an NVIDIA GPU: the driver, torch's build and Triton's needs."""

import os
import re
import shutil
import subprocess
import sysconfig
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA


class Finding(NamedTuple):
    topic: str
    text: str
    cure: str | None = None  # given if something is missing
    fatal: bool = False  # the server would not start


class Card(NamedTuple):
    name: str
    driver: str
    capability: str


def check_driver(required: bool) -> list[Finding]:
    """`required`: CUDA was asked for by name, so the CPU will not stand in."""
    if shutil.which("nvidia-smi") is None:
        cure = (
            "Install NVIDIA's driver. In a container, install the NVIDIA Container Toolkit on the host. With no GPU, "
            "use --device cpu, or add -f compose.cpu.yaml to Docker Compose."
        )
        return [Finding("GPU", "no NVIDIA driver", cure if required else None, required)]
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    except subprocess.SubprocessError as error:
        said = str(getattr(error, "stdout", None) or error).strip().partition("\n")[0]
        cure = "After an upgrade of the driver, reboot. If a container has lost its GPU, restart it."
        return [Finding("GPU", f"nvidia-smi fails: {said}", cure, required)]
    cards = [Card(*line.rsplit(", ", 2)) for line in lines if line.count(", ") >= 2]
    found = [Finding("GPU", f"{card.name}, capability {card.capability}, driver {card.driver}") for card in cards]
    return [*found, _check_torch(cards, required)]


def _check_torch(cards: list[Card], required: bool) -> Finding:
    import torch

    text, cuda = f"torch {torch.__version__}", torch.version.cuda
    if cuda is None:
        cure = (
            "Install its CUDA build: pip uninstall torch, then pip install torch. On Linux, the default one has CUDA."
        )
        return Finding("CUDA", f"{text} is built without it", cure, required)
    oldest = _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if cards and int(cards[0].driver.partition(".")[0]) < oldest and not torch.cuda.is_available():
        cure = f"Upgrade the driver to {oldest} or later, or install a torch built for an older CUDA."
        return Finding("CUDA", f"{text} is built for CUDA {cuda}, which this driver is too old for", cure, required)
    if not torch.cuda.is_available():
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        cure = "Unset CUDA_VISIBLE_DEVICES, or name a card in it." if hidden else "Reload nvidia_uvm, or reboot."
        return Finding("CUDA", f"{text} sees no device", cure, required)
    return Finding("CUDA", f"{cuda}, in {text}")


def check_card(index: int) -> list[Finding]:
    """Empty if torch has code for this card."""
    import torch

    major, minor = torch.cuda.get_device_capability(index)
    oldest = min((int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()), default=0)
    if major * 10 + minor >= oldest:
        return []
    text = f"this torch has no code for capability {major}.{minor}; its oldest is {oldest / 10}"
    return [Finding("CUDA", text, "Install a torch built for an older CUDA, or use --device cpu.", fatal=True)]


def check_triton() -> Finding:
    """Triton builds a small C module for Python at run time."""
    header = Path(sysconfig.get_paths()["include"]) / "Python.h"
    if find_spec("triton") is None:
        lack, cure = "Triton is not installed", "Run: pip install triton"
    elif not any(shutil.which(name) for name in (os.environ.get("CC") or "gcc", "clang")):
        lack, cure = "Triton finds no C compiler", "Install gcc and libc6-dev."
    elif not header.exists():
        lack, cure = f"Triton needs {header}", "Install python3-dev."
    else:
        return Finding("Kernels", f"CUDA graphs with Triton {version('triton')}, if they pass their check at start")
    return Finding("Kernels", f"plain torch, which is slower, because {lack}", cure)
