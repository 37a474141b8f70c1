"""A model folder (the Hugging Face layout) as a torch model."""

from pathlib import Path

import torch

from papagan.formats.folder.config import read_config
from papagan.formats.folder.tensor_files import read_weights
from papagan.model.transformer import Papagan


def load_model(folder: Path, dtype: torch.dtype | None = None, device: torch.device | str = "cpu") -> Papagan:
    """Read one tensor at a time, so that memory peaks near one copy. Without `dtype`, each keeps its stored type."""
    config = read_config(folder)
    weights = {name: tensor.to(device, dtype) for name, tensor in read_weights(folder, config)}
    model = Papagan.skeleton(config)
    model.load_state_dict(weights, assign=True)
    return model.eval()
