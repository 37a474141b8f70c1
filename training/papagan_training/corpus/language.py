"""A language's settings, read from `languages/CODE.yaml` or from the user's own file."""

# ruff: noqa: RUF012  (pydantic copies mutable defaults)

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from papagan.errors import PapaganError
from papagan_training.common.settings import Section, read_yaml, validate
from papagan_training.common.text import words

FOLDER = Path(__file__).parent


def _terms(value: Any) -> Any:
    """A list as it is, or a text cut at commas, semicolons and line ends."""
    if isinstance(value, str):
        return [term.strip() for term in re.split("[,;\n]", value) if term.strip()]
    return value


def _has_a_word(term: str) -> str:
    if not words(term):  # It would be found between any two words.
        raise ValueError("should hold a letter or a digit")
    return term


def _character_class(characters: str) -> str:
    try:
        re.compile(f"[{characters}]" if characters else "")
    except re.error as error:
        raise ValueError(f"should be the inside of a character class ({error.msg})") from None
    return characters


Terms = Annotated[list[Annotated[str, AfterValidator(_has_a_word)]], BeforeValidator(_terms)]
Letters = Annotated[str, AfterValidator(_character_class)]


class NumberRule(Section):
    """A kind of number. See masks.yaml for the fields."""

    mask: Literal["tel", "rrn", "acc"] | None
    pattern: re.Pattern[str]
    check: Literal["iban", "luhn", "tckn"] | None = None
    digits: tuple[int, int] | None = None
    after: re.Pattern[str] | None = None
    before: re.Pattern[str] | None = None
    unless_amount: bool = False


class SecretRule(Section):
    """A value that its label or its prefix gives away. See masks.yaml for the fields."""

    mask: Literal["tel", "rrn", "acc"]
    clues: list[str]
    reach: int = 250
    pattern: re.Pattern[str]

    def spellings(self) -> list[str]:
        cases = (str, str.upper, str.capitalize, str.title, lambda clue: clue.replace("i", "İ").upper())
        return sorted({case(clue) for clue in self.clues for case in cases})


class SharedMasks(Section):
    amount: re.Pattern[str]
    first: list[NumberRule]
    last: list[NumberRule]
    secrets: list[SecretRule]


class Misread(Section):
    """The language's letters as another code page shows them. See tr.yaml for the fields."""

    wrong: str
    right: str
    unless: re.Pattern[str]
    even_in_names: re.Pattern[str]

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        if len(self.wrong) != len(self.right):
            raise ValueError("should have as many wrong letters as right ones")
        return self


class GopherLimits(Section):
    mean_word_length: tuple[float, float]
    symbol_words: float = 0.1
    bullet_lines: float = 0.9
    ellipsis_lines: float = 0.3
    own_letters: float
    repeated_lines: float
    repeated_line_characters: float = 0.2
    top_ngrams: dict[PositiveInt, float]
    repeated_ngrams: dict[PositiveInt, float]


class AbuseTerms(Section):
    strong: Terms = []
    mild: Terms = []
    harmless: Terms = []


class Language(Section):
    code: Annotated[str, Field(pattern="^[A-Za-z]{2,3}$"), AfterValidator(str.lower)]
    min_probability: float = Field(0.6, ge=0, le=1)
    letters: Letters
    foreign_letters: Letters = ""
    gopher: GopherLimits
    function_words: Terms
    function_word_share: float = Field(gt=0, le=1)
    boilerplate_lines: list[Annotated[str, Field(min_length=1)]] = []
    editing_marks: list[Annotated[str, Field(min_length=1)]] = []
    misread: Misread | None = None
    legal_terms: Terms = []
    spam: Terms = []
    abuse: AbuseTerms = AbuseTerms()
    numbers: list[NumberRule] = []


Model = TypeVar("Model", bound=Section)


def load_language(name: str) -> Language:
    """`name` is a built-in code or the path of a YAML file."""
    built_in = {path.stem: path for path in (FOLDER / "languages").glob("*.yaml")}
    path = built_in.get(name.lower(), Path(name).expanduser())
    if not path.is_file():
        raise PapaganError(f"--lang {name} is neither {' nor '.join(sorted(built_in))} nor a language file.")
    return _load(path, Language)


@cache
def load_shared_masks() -> SharedMasks:
    return _load(FOLDER / "masks.yaml", SharedMasks)


def _load(path: Path, model: type[Model]) -> Model:
    values = read_yaml(path)
    try:
        return validate(model, values)
    except PapaganError as error:
        raise PapaganError(f"{path}: {error}") from None
