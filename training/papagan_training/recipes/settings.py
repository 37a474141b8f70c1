"""A recipe: its inputs, and under each stage's name that stage's own settings. No torch here."""

# pydantic copies mutable defaults.
# ruff: noqa: RUF012

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from papagan.errors import PapaganError
from papagan_training.common.folders import check_version
from papagan_training.common.settings import Count, Section, merge, override, read_yaml, validate
from papagan_training.convert.settings import ConvertSettings
from papagan_training.corpus.settings import CleanSettings
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.shards.pack import PackSettings
from papagan_training.tokenizer.train import TokenizerSettings
from papagan_training.train.settings import PretrainSettings, SftSettings

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.yaml"))}
VERSION = 1
# What one stage hands to the next. The run fills these in, so a recipe may not.
HANDED_ON: dict[str, dict[str, Any]] = {
    "clean": {"inputs": ["text"]},
    "tokenizer": {"inputs": ["clean"]},
    "pack": {"inputs": ["clean"], "tokenizer": "tokenizer"},
}

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Export(Section):
    model: ConvertSettings = ConvertSettings()
    gguf: Names = ["F16"]  # a file of each type


class Source(Section):
    name: str
    origin: str
    license: str


class Card(Section):
    about: str = ""
    license: str | None = None
    language: Names = []
    sources: list[Source] = []


class Recipe(Section):
    version: int = VERSION
    name: str = Field(pattern=r"^\w[\w.-]{0,79}$")
    data: str | None = None  # what `$data` stands for
    base: str | None = None  # a model to start from. Without text, only the conversations are learnt
    text: Names = []
    chat: Names = []  # none: the result is a base model
    mask_chat: bool = True  # phones, ids, accounts and e-mail addresses, as in the text
    keep_contacts: Names = []  # numbers and addresses of your own, which the conversations keep
    processes: Count = 1  # for `pretrain` and `sft`, on this machine
    clean: CleanSettings
    tokenizer: TokenizerSettings
    pack: PackSettings
    pretrain: PretrainSettings = PretrainSettings()
    sft: SftSettings = SftSettings()
    eval: EvalSettings | None = None
    samples: Names = []  # questions for the report, or openings for a base model
    export: Export = Export()
    card: Card = Card()
    published_loss: dict[int, float] = {}  # by step: drawn over the pretraining curve

    @model_validator(mode="before")
    @classmethod
    def _hand_on(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = dict(given)
        for stage, filled in HANDED_ON.items():
            section = given.get(stage) or {}
            if not isinstance(section, dict):
                continue
            for key in sorted(filled.keys() & section.keys()):
                raise ValueError(f"the run sets {stage}.{key} itself; name your files under `text`")
            given[stage] = section | filled
        if given.get("base") and isinstance(given.get("pretrain") or {}, dict):
            given["pretrain"] = (given.get("pretrain") or {}) | {"init": given["base"]}
        if isinstance(given.get("eval"), dict):
            given["eval"] = {"models": ["sft" if given.get("chat") else "pretrain"]} | given["eval"]
        return given

    @model_validator(mode="after")
    def _score_own_models(self) -> Self:
        if self.eval and not set(self.eval.models) <= {"pretrain", "sft"}:
            raise ValueError("eval.models names the stages whose models are scored: pretrain, sft or both")
        if self.eval and self.eval.models == ["sft"] and not self.chat:
            raise ValueError("eval.models names only sft, which does not run without `chat`")
        if self.eval and self.eval.models == ["pretrain"] and self.chat and not self.pretrains:
            raise ValueError("eval.models names only pretrain, which does not run without `text`")
        return self

    @property
    def pretrains(self) -> bool:
        return bool(self.text or not (self.base and self.chat))

    @property
    def final(self) -> str:
        """The stage whose model is exported."""
        return "sft" if self.chat else "pretrain"

    def as_file(self) -> dict[str, Any]:
        """Every setting, as a recipe that gives this one again."""
        return self.model_dump(mode="json", exclude={stage: set(filled) for stage, filled in HANDED_ON.items()})


def load_recipe(source: str, assignments: Sequence[str] = (), options: Mapping[str, Any] | None = None) -> Recipe:
    """`source` is a built-in name or a YAML file. `options` are dotted keys, and those that are None are not given."""
    values = _read(source, Path(), [])
    # An option for a stage must not bring to life one that the recipe leaves out.
    given = {key: value for key, value in (options or {}).items() if values.get("eval") or not key.startswith("eval.")}
    values = override(_fit_for(values, override({}, given, assignments)), given, assignments)
    data = values.get("data")
    return validate(Recipe, _expand(values, "$data", None if data is None else str(data)))


def _read(source: str, folder: Path, chain: list[Path]) -> dict[str, Any]:
    path = (BUILT_IN.get(source) or folder / Path(source).expanduser()).resolve()
    if not path.is_file():
        raise PapaganError(f"{source} is neither a YAML file nor one of the recipes: {', '.join(BUILT_IN)}.")
    if path in chain:
        raise PapaganError(f"{path} extends itself.")
    given = read_yaml(path)
    if not given:
        raise PapaganError(f"{path} is empty. For a recipe to start from, run: papagan train tiny --show")
    stem = "".join(letter if letter.isalnum() or letter in "._" else "-" for letter in path.stem).lstrip(".-")
    values = {"name": stem[:80] or "model"} | _expand(given, "$here", str(path.parent))
    check_version(values, VERSION, path)
    parent = values.pop("extends", None)
    if parent is None:
        return values
    return merge(_fit_for(_read(str(parent), path.parent, [*chain, path]), values), values)


def _fit_for(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The shape, rates and card of a recipe for a new model would ruin or misdescribe a trained one."""
    if not own.get("base") or inherited.get("base"):
        return inherited
    return {key: value for key, value in inherited.items() if key not in ("pretrain", "sft", "card")}


def _expand(value: Any, variable: str, folder: str | None, depth: int = 0) -> Any:
    """A variable counts only as a path's first part, so any other dollar sign is text."""
    if depth > 5:  # deeper than any setting, and YAML's aliases can nest without end
        return value
    if isinstance(value, dict):
        return {key: _expand(each, variable, folder, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_expand(each, variable, folder, depth + 1) for each in value]
    if not isinstance(value, str) or value.partition("/")[0] != variable:
        return value
    if folder is None:
        raise PapaganError(f"This recipe reads {value}. Name that folder with --data.")
    return folder + value.removeprefix(variable)
