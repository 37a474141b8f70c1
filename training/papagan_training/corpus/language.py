"""A language's settings, read from `languages/CODE.yaml` or from the user's own file."""

import re
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from papagan.errors import PapaganError
from papagan.files import read_text

FOLDER = Path(__file__).parent


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class NumberRule(_Data):
    """A kind of number. See masks.yaml for the fields."""

    mask: Literal["tel", "rrn", "acc"] | None
    pattern: re.Pattern[str]
    check: Literal["iban", "luhn", "tckn"] | None = None
    digits: tuple[int, int] | None = None
    after: re.Pattern[str] | None = None
    unless_amount: bool = False


class SharedMasks(_Data):
    amount: re.Pattern[str]
    first: list[NumberRule]
    last: list[NumberRule]


class GopherLimits(_Data):
    mean_word_length: tuple[float, float]
    symbol_words: float = 0.1
    bullet_lines: float = 0.9
    ellipsis_lines: float = 0.3
    own_letters: float
    repeated_lines: float
    repeated_line_characters: float = 0.2
    top_ngrams: dict[int, float]
    repeated_ngrams: dict[int, float]


class AbuseTerms(_Data):
    strong: str = ""
    mild: str = ""
    harmless: str = ""


class Language(_Data):
    code: str
    min_probability: float = 0.6
    letters: str
    foreign_letters: str = ""
    gopher: GopherLimits
    function_words: str
    function_word_share: float
    boilerplate_lines: list[str] = []
    spam: str = ""
    abuse: AbuseTerms = AbuseTerms()
    numbers: list[NumberRule] = []


Model = TypeVar("Model", bound=_Data)


def load_language(name: str) -> Language:
    """`name` is a built-in code or the path of a YAML file."""
    built_in = {path.stem: path for path in (FOLDER / "languages").glob("*.yaml")}
    path = built_in.get(name.lower(), Path(name))
    if not path.is_file():
        raise PapaganError(f"--lang {name} is neither {' nor '.join(sorted(built_in))} nor a language file.")
    return _load(path, Language)


@cache
def load_shared_masks() -> SharedMasks:
    return _load(FOLDER / "masks.yaml", SharedMasks)


def _load(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(yaml.safe_load(read_text(path)))
    except yaml.YAMLError as error:
        raise PapaganError(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise PapaganError(f"{path}: {faults}.") from None
