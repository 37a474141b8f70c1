"""The settings of `pretrain`, `sft` and `dpo`. No torch here."""

# pydantic copies mutable defaults.
# ruff: noqa: RUF012

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, model_validator

from papagan.errors import PapaganError
from papagan.model.config import PRESETS
from papagan_training.common.settings import (
    LENGTHS,
    Amount,
    Count,
    Fraction,
    Positive,
    Section,
    Share,
    Whole,
    merge,
    override,
    read_yaml,
    validate,
)


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Target = Literal["q", "k", "v", "o", "gate", "up", "down"]
ATTENTION = ("q", "k", "v", "o")
Targets = Annotated[tuple[Target, ...], Field(min_length=1), BeforeValidator(_words)]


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
    patience: Whole = 3  # stop after this many validations in a row above the best by `margin`; 0 for never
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
        name = given.get("preset") if isinstance(given, dict) else None
        if not isinstance(name, str):
            return given
        if name not in PRESETS:
            raise ValueError(f"preset is one of {', '.join(PRESETS)}, not {name!r}")
        return merge(_preset(name), given)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if sum(getattr(self, name) is not None for name in LENGTHS) > 1:
            raise ValueError("give only one of steps, tokens and epochs")
        return self


class Lora(Section):
    rank: Count = 16
    alpha: Positive | None = None  # None: twice the rank
    dropout: Fraction = 0.0
    targets: Targets | None = None  # None: all for few rows, else attention's

    def aimed(self, few_rows: bool) -> Self:
        """With targets. Learning few rows by heart takes the MLPs too."""
        return self.model_copy(update={"targets": self.targets or (get_args(Target) if few_rows else ATTENTION)})


class SftOptimizer(Optimizer):
    name: Literal["adamw", "muon", "auto"] = "auto"  # type: ignore[assignment]
    weight_decay: Amount = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)


class SftSchedule(Schedule):
    name: Literal["cosine", "wsd", "auto"] = "auto"  # type: ignore[assignment]
    warmup: Amount = 0.05
    floor: Share = 0.1


class Replay(Section):
    """Pretraining text in every step, so that tuning all of a small model does not cost it its language."""

    windows: Whole = 0  # a step
    context: Count = 128
    shards: str | None = None
    weights: dict[str, Amount] = {}  # by source, in place of those that `pack` recorded


class Conversations(Training):
    """What `sft` and `dpo` share."""

    optimizer: SftOptimizer = SftOptimizer()
    schedule: SftSchedule = SftSchedule()
    epochs: Count | None = None  # None: by the number of rows; `sft` then stops when they are learnt
    batch_size: Count | None = None  # rows a step; None: 8, or 4 of a small FAQ
    lora: Lora = Lora()
    max_length: Count | None = None  # tokens a conversation; None: the model's context, up to 4,096
    validation_share: Fraction = 0.0  # of the rows, which are then never learnt
    chat_template: str | None = None  # a Jinja file, or "papagan"
    encoding: str = "utf-8"

    def with_methods(self, faq: bool) -> Self:
        """With an optimiser and a schedule in place of `auto`. Muon tells a FAQ's rows apart in far fewer steps."""
        optimizer = {"name": "muon", "momentum": min(0.9, self.optimizer.momentum)} if faq else {"name": "adamw"}
        # Muon's steps keep their size to the end, and their noise is forgotten knowledge unless the rate reaches zero.
        schedule = {"name": "wsd", "decay": 0.7, "floor": 0.0} if faq else {"name": "cosine"}
        chosen = {"optimizer": optimizer, "schedule": schedule | self.schedule.model_dump(exclude_defaults=True)}
        sections = {key: getattr(self, key) for key in chosen}
        return self.model_copy(
            update={key: each.model_copy(update=chosen[key]) for key, each in sections.items() if each.name == "auto"}
        )


class SftSettings(Conversations):
    full: bool = False
    replay: Replay = Replay()
    keep_skills: Whole | None = None  # general prompts a step; None: 3 for a chat model and few rows
    reword: bool | None = None  # None: for a FAQ, unless `epochs` is given
    compare: bool = True  # ask the model before and after
    question_column: str | None = None
    answer_column: str | None = None

    @property
    def whitened(self) -> bool:
        """Whether adapters learn on whitened inputs, as a FAQ's do under Muon."""
        return bool(self.reword) and not self.full and self.optimizer.name == "muon"


# The defaults of stored runs from before `sft` chose its settings from the data.
FIXED_DEFAULTS = {
    **{"epochs": 3, "batch_size": 8, "validation_share": 0.05, "lora": {"targets": list(ATTENTION)}},
    **{"optimizer": {"name": "adamw"}, "schedule": {"name": "cosine"}},
}


class DpoSettings(Conversations):
    beta: Positive = 0.1  # the higher, the nearer the model stays to its start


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
    return validate(kind, override(values, options or {}, assignments))


def _preset(name: str) -> dict[str, Any]:
    """The published run, with the shape that `papagan` knows by this name."""
    config = PRESETS[name]
    own = "mlp_width" if config.family == "llama" else "rotary_fraction"
    shape = {key: getattr(config, key) for key in ("family", "layers", "width", "heads", "tied", own)}
    return merge({"model": shape}, read_yaml(Path(__file__).with_name("presets.yaml"))[name])
