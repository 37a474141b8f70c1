"""LoRA as `sft` trains it: adapters, and the embedding rows of the tokens that the chat template writes.

Pretraining never sees role tokens, and may never see the end token. Adapters cannot reach their rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.formats.adapter import Adapter, LowRank, Rows, read_adapter, write_adapter
from papagan.formats.folder.tensor_files import to_array, to_tensor
from papagan.model.config import PapaganConfig
from papagan.model.lora import LoRALinear, apply_lora
from papagan.model.transformer import Papagan
from papagan_training.train.settings import Lora


class TunedTable(nn.Module):
    """A frozen embedding or head in which a few rows are trainable. Its output is in float32, like those rows."""

    ids: Tensor

    def __init__(self, weight: Tensor, ids: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("ids", torch.tensor(ids, device=weight.device), persistent=False)
        self.lora_rows = nn.Parameter(weight[self.ids].detach().float())

    def forward(self, tokens: Tensor) -> Tensor:
        match = tokens[..., None] == self.ids
        tuned = F.embedding(match.int().argmax(-1), self.lora_rows)
        return torch.where(match.any(-1, keepdim=True), tuned, F.embedding(tokens, self.weight))


def head_rows(model: Papagan) -> tuple[Tensor, Tensor] | None:
    table = model.embed if model.head is None else model.head
    return (table.ids, table.lora_rows) if isinstance(table, TunedTable) else None


@dataclass(frozen=True)
class Tuning:
    lora: Lora
    token_ids: tuple[int, ...]
    base: dict[str, str]  # as a checkpoint records it

    def apply(self, model: Papagan) -> Papagan:
        apply_lora(model, self.lora.rank, self.lora.alpha, self.lora.dropout, self.lora.targets or ())
        for name in self._tables(model.config):
            model.set_submodule(name, TunedTable(model.get_parameter(f"{name}.weight"), self.token_ids))
        model.embed.register_forward_hook(lambda _, __, out: out.float())  # the residual stream is float32
        for weight in model.parameters():
            if weight.ndim == 1:  # norms read the float32 residual stream
                weight.data = weight.data.float()
        return model

    def write(self, folder: Path, model: Papagan, tensors: Mapping[str, Tensor]) -> None:
        """`tensors` are the whole values of the model's trainable parameters."""
        names = {weight: name for name, weight in model.named_parameters()}  # a shared A goes by its first name
        adapter, arrays = Adapter(), {name: to_array(tensor) for name, tensor in tensors.items()}
        for name, layer in model.named_modules():
            if isinstance(layer, LoRALinear):
                adapter.low_rank[name] = LowRank(arrays[names[layer.lora_A]], arrays[f"{name}.lora_B"], layer.scale)
        for name in self._tables(model.config):
            adapter.rows[name] = Rows(list(self.token_ids), arrays[f"{name}.lora_rows"])
        write_adapter(folder, model.config, adapter, self.base["name"])

    @staticmethod
    def read(folder: Path, config: PapaganConfig) -> Iterator[tuple[str, Tensor]]:
        adapter = read_adapter(folder, config)
        for name, pair in adapter.low_rank.items():
            yield from ((f"{name}.lora_A", to_tensor(pair.a)), (f"{name}.lora_B", to_tensor(pair.b)))
        yield from ((f"{name}.lora_rows", to_tensor(rows.values)) for name, rows in adapter.rows.items())

    def _tables(self, config: PapaganConfig) -> list[str]:
        if not self.token_ids:
            return []
        return ["embed"] if config.tied else ["embed", "head"]
