"""An encoder in torch, on any device."""

from collections.abc import Iterable

import numpy as np
import torch

from papagan.devices import has_bfloat16, pick_device
from papagan.formats.folder.tensor_files import to_tensor
from papagan.machine import usable_cores
from papagan.model.encoder import TextEncoder
from papagan.model.encoder_config import EncoderConfig
from papagan.options import Options


class TorchEncoder:
    name = "torch"

    def __init__(self, config: EncoderConfig, arrays: Iterable[tuple[str, np.ndarray]], options: Options) -> None:
        self._device = pick_device(options.device)
        self._threads = options.threads or usable_cores()
        on_cpu = self._device.type == "cpu"
        if options.dtype != "auto":
            dtype = getattr(torch, options.dtype)
        elif on_cpu:
            dtype = torch.bfloat16 if has_bfloat16(self._device) else torch.float32
        else:
            dtype = torch.float16
        weights = {}
        for name, array in arrays:
            in_product = ".attn." in name or ".mlp." in name or name == "embed.weight"
            weights[name] = to_tensor(array).to(self._device, dtype if in_product else torch.float32)
        with torch.device("meta"):
            self._model = TextEncoder(config)
        self._model.load_state_dict(weights, assign=True)
        self.weight_bytes = sum(weight.nbytes for weight in weights.values())
        self.batch_tokens = 2048 if on_cpu else 16_384

    @torch.inference_mode()
    def hidden_states(
        self, ids: np.ndarray, type_ids: np.ndarray, positions: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        torch.set_num_threads(self._threads)  # holds for the calling thread
        inputs = [torch.from_numpy(each).to(self._device) for each in (ids, type_ids, positions)]
        return self._model(*inputs, lengths.tolist()).cpu().numpy()

    def close(self) -> None:
        self._model.to("meta")
