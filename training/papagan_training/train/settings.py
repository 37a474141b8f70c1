"""The settings of `pretrain` and `sft`: a preset, then a YAML file, then the command line. No torch here."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from papagan.errors import PapaganError
from papagan.files import read_text

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
# Three ways to give a pretraining run's length. A later layer's choice replaces an earlier one's.
LENGTHS = ("steps", "tokens", "epochs")


def _number(value: Any) -> Any:
    """YAML reads 25e9 as text, and pydantic would take `true` for 1."""
    if not isinstance(value, str | bool):
        return value
    with suppress(ValueError):
        return float(str(value))
    raise ValueError("should be a number such as 16, 0.5 or 1e-3")


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_number)]
Target = Literal["q", "k", "v", "o", "gate", "up", "down"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Optimizer(Section):
    name: Literal["adamw", "muon"] = "muon"  # Muon takes the blocks' matrices and leaves the rest to AdamW
    lr: Positive | None = None  # None: by the model's width and the kind of run
    weight_decay: Amount = 0.1
    betas: tuple[Fraction, Fraction] = (0.9, 0.95)
    momentum: Fraction = 0.95  # Muon's
    clip: Amount = 1.0  # the gradient's largest norm; 0 for any


class Schedule(Section):
    name: Literal["cosine", "wsd"] = "wsd"
    warmup: Amount = 0.02  # steps; below 1, a share of the run
    decay: Share = 0.4  # wsd: the share of the run over which the rate falls
    floor: Share = 0.0  # the last rate, as a share of the peak


class Validation(Section):
    every: Count | None = None  # steps; None: ten times a run and at least every 500 steps, or each epoch of `sft`
    patience: Whole = 3  # stop after this many readings in a row above the best by `margin`; 0 for never
    margin: Amount = 0.02


class Checkpoints(Section):
    every: Count | None = None  # steps
    minutes: Positive | None = 15.0
    keep: Count = 2  # beside the best


class Parallel(Section):
    """The processes left over share the batch, under FSDP."""

    pipeline: Count = 1
    tensor: Count = 1
    replicas: Count = 1  # full copies of the sharded model, as a rule one to a machine


class Training(Section):
    """What the loop reads."""

    seed: Whole = 0
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    validation: Validation = Validation()
    checkpoints: Checkpoints = Checkpoints()
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | None = None  # None: when pretraining on a GPU that Triton supports
    activation_checkpointing: bool | None = None  # None: if one sequence would not fit otherwise
    micro_batch_tokens: Count | None = None  # None: what fits
    threads: Count | None = None
    tensorboard: bool = False


class Shape(Section):
    """A new model. What is not given follows from the rest."""

    family: Literal["llama", "gpt_neox"] | None = None
    layers: Count | None = None
    width: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = None
    mlp_width: Count | None = None
    tied: bool | None = None
    rotary_fraction: Share | None = None
    rope_base: Positive | None = None
    pad_vocabulary_to: Count | None = None  # a multiple


class ShortWindows(Section):
    """Attention over short windows is cheaper, and teaches as much until late in a run."""

    context: Count
    share: Fraction = 0.8  # of the run, from its start


class PretrainSettings(Training):
    preset: str | None = None
    init: str | None = None  # a model to go on from
    model: Shape = Shape()
    context: Count | None = None  # None: 1,024, or the context of `init` up to 2,048
    batch_tokens: Count = 8192
    steps: Count | None = None
    tokens: Count | None = None
    epochs: Positive | None = None  # one, if no length is given
    weights: dict[str, Amount] = {}  # by source, in place of those that `pack` recorded
    validation_tokens: Count | None = None  # None: eight steps' worth
    short_windows: ShortWindows | None = None
    parallel: Parallel = Parallel()

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(name := given.get("preset"), str):
            return given
        if name not in PRESETS:
            raise ValueError(f"preset is one of {', '.join(PRESETS)}, not {name!r}")
        return merge(read_yaml(PRESETS[name]), given, LENGTHS)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if sum(getattr(self, name) is not None for name in LENGTHS) > 1:
            raise ValueError("give only one of steps, tokens and epochs")
        return self


class Lora(Section):
    rank: Count = 16
    alpha: Positive | None = None  # None: twice the rank
    dropout: Fraction = 0.0
    targets: Annotated[tuple[Target, ...], Field(min_length=1), BeforeValidator(_words)] = ("q", "k", "v", "o")


class SftOptimizer(Optimizer):
    name: Literal["adamw", "muon"] = "adamw"
    weight_decay: Amount = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)


class SftSchedule(Schedule):
    name: Literal["cosine", "wsd"] = "cosine"
    warmup: Amount = 0.05
    floor: Share = 0.1


class Replay(Section):
    """Pretraining text in every step, so that tuning all of a small model does not cost it its language."""

    windows: Whole = 0  # a step
    context: Count = 128
    shards: str | None = None
    weights: dict[str, Amount] = {}  # by source, in place of those that `pack` recorded


class SftSettings(Training):
    optimizer: SftOptimizer = SftOptimizer()
    schedule: SftSchedule = SftSchedule()
    epochs: Count = 3
    batch_size: Count = 8  # conversations a step
    full: bool = False
    lora: Lora = Lora()
    replay: Replay = Replay()
    max_length: Count | None = None  # tokens a conversation; None: the model's context, up to 4,096
    validation_share: Fraction = 0.05
    chat_template: str | None = None  # a Jinja file, or "papagan"
    encoding: str = "utf-8"
    question_column: str | None = None
    answer_column: str | None = None


S = TypeVar("S", bound=Training)


def load_settings(
    kind: type[S], source: str | None = None, assignments: Sequence[str] = (), options: Mapping[str, Any] | None = None
) -> S:
    """`source` is a preset or a YAML file; `assignments` read `optimizer.lr=1e-3`; `options` of None are not given."""
    values: dict[str, Any] = {}
    if source in PRESETS and kind is PretrainSettings:
        values = {"preset": source}
    elif source is not None:
        if not Path(source).expanduser().is_file():
            presets = f", and it is none of the presets: {', '.join(PRESETS)}" if kind is PretrainSettings else ""
            raise PapaganError(f"There is no settings file {source}{presets}.")
        values = read_yaml(Path(source).expanduser())
    pairs = [parse_assignment(text) for text in assignments]
    pairs += [(key, value) for key, value in (options or {}).items() if value is not None]
    overrides: dict[str, Any] = {}
    for key, value in pairs:
        # The names of sources may hold dots.
        for part in reversed(key.split(".", 2 if key.startswith("replay.weights.") else 1)):
            value = {part: value}
        overrides = merge(overrides, value)
    try:
        return kind.model_validate(merge(values, overrides, LENGTHS))
    except ValidationError as error:
        raise PapaganError(" ".join(explain(kind, fault) for fault in error.errors())) from None


def merge(under: Mapping[str, Any], over: Mapping[str, Any], exclusive: Sequence[str] = ()) -> dict[str, Any]:
    replaced = exclusive if any(over.get(key) is not None for key in exclusive) else ()
    merged = {key: value for key, value in under.items() if key not in replaced}
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys and lose the first in silence."""
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"{twice[0]} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, *, keys_once: bool = True) -> dict[str, Any]:
    try:
        values = yaml.load(read_text(path), _Loader if keys_once else yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", error)
        raise PapaganError(f"{path}{place} is not valid YAML: {problem}.") from None
    if not isinstance(values, dict | None):
        raise PapaganError(f"{path} should hold settings as `key: value` lines.")
    return values or {}


def parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    with suppress(yaml.YAMLError):
        if equals and key.strip():
            return key.strip(), yaml.safe_load(value)
    raise PapaganError(f"--set takes KEY=VALUE, such as optimizer.lr=1e-3, not {text!r}.")


def explain(kind: type[BaseModel], fault: Any) -> str:
    """One of pydantic's faults as a sentence."""
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        known = _keys(kind)
        close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        return f"There is no setting {key}." + (f" Did you mean {' or '.join(close)}?" if close else "")
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "model_type":
        message = "should hold `key: value` settings"
    if fault["type"] == "missing":
        return f"The setting {key} is missing."
    return f"The setting {key} {message}, not {fault['input']!r}." if key else f"In the settings: {message}."


def _keys(kind: type[BaseModel]) -> list[str]:
    keys = list(kind.model_fields)
    for name, field in kind.model_fields.items():
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and get_origin(inner) is None and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _keys(inner)]
    return keys
