"""The training YAML of GPT-NeoX, as far as it decides the model. No torch here."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from papagan.errors import PapaganError
from papagan_training.common.settings import read_yaml


class NeoXSettings(BaseModel, validate_default=True, allow_inf_nan=False):
    """With GPT-NeoX's defaults. A `Literal` lists the values that the model here computes."""

    num_layers: PositiveInt
    hidden_size: PositiveInt
    num_attention_heads: PositiveInt
    max_position_embeddings: PositiveInt | None = None
    seq_length: PositiveInt = 2048
    rotary_pct: PositiveFloat = 1.0
    rotary_emb_base: PositiveFloat = 10_000.0
    layernorm_epsilon: PositiveFloat = 1e-5
    gpt_j_residual: bool = False
    no_weight_tying: bool = False
    pipe_parallel_size: int = 0
    model_parallel_size: PositiveInt = 1
    vocab_file: str | None = None

    pos_emb: Literal["rotary"] = "learned"  # type: ignore[assignment]
    norm: Literal["layernorm", "te_layernorm"] = "layernorm"
    activation: Literal["gelu"] = "gelu"
    attention_config: list[tuple[list[Literal["global", "flash"]], Any]] | None = None
    gpt_j_tied: Literal[False] = False
    use_mup: Literal[False] = False
    use_qk_layernorm: Literal[False] = False
    use_bias_in_attn_linear: Literal[True] = True
    sliding_window_width: Literal[None] = None


def read_neox_settings(files: Sequence[Path]) -> NeoXSettings:
    """Several files are read as one, and hyphens as underscores."""
    values: dict[str, Any] = {}
    for path in files:
        for key, value in read_yaml(path, keys_once=False).items():  # as in GPT-NeoX, the last of two counts
            if values.setdefault(str(key).replace("-", "_"), value) != value:
                raise PapaganError(f"{path} sets {key} differently from another YAML. Pick them with --neox-config.")
    try:
        return NeoXSettings.model_validate(values)
    except ValidationError as error:
        fault, about = error.errors()[0], f"The training YAML ({', '.join(path.name for path in files)})"
    key = str(fault["loc"][0])
    if fault["type"] == "missing":
        raise PapaganError(f"{about} gives no {key}.")
    if fault["type"] == "literal_error":
        raise PapaganError(f"{about}: {key} is {fault['input']}; only {fault['ctx']['expected']} is implemented.")
    raise PapaganError(f"{about}: {key} cannot be {fault['input']!r}. {fault['msg']}.")
