"""Reading settings. In every command a file overrides what it builds on, options override it, and `--set` wins."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from papagan.errors import PapaganError
from papagan.files import read_text

Settings = TypeVar("Settings", bound=BaseModel)
# Three ways to give a run's length. A later layer's choice replaces an earlier one's.
LENGTHS = ("steps", "tokens", "epochs")


def _number(value: Any) -> Any:
    """YAML reads 25e9 as text, and pydantic would take `true` for 1."""
    if not isinstance(value, str | bool):
        return value
    with suppress(ValueError):
        return float(str(value))
    raise ValueError("should be a number such as 16, 0.5 or 1e-3")


Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_number)]


class Section(BaseModel):
    """Settings that cannot change, and among which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def from_options(kind: type[Settings], **options: Any) -> Settings:
    """Settings from a command's options alone. None means the default, and a fault is named by its option."""
    try:
        return kind.model_validate(override({}, options))
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise PapaganError(f"{reason}.") from None
        option = str(fault["loc"][0]).replace("_", "-")
        raise PapaganError(f"--{option} cannot be {fault['input']}. {reason}.") from None


def parse_weights(options: Iterable[str] | None) -> dict[str, float]:
    weights = {}
    for option in options or ():
        source, _, number = option.rpartition("=")
        try:
            weights[source.strip()] = float(number if source.strip() else "")
        except ValueError:
            raise PapaganError(f"--weight {option} should read like --weight laws=0.25.") from None
    return weights


def override(values: Mapping[str, Any], options: Mapping[str, Any], assignments: Sequence[str] = ()) -> dict[str, Any]:
    """`values` under `options`, whose keys are dotted and whose None is not given, under `--set` assignments."""
    pairs = [(key, value) for key, value in options.items() if value is not None]
    pairs += map(_parse_assignment, assignments)
    return reduce(merge, (_nested(key, value) for key, value in pairs), dict(values))


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Sections are merged and all else is replaced. Neither argument changes, as YAML's aliases share sections."""
    replaced = LENGTHS if any(over.get(key) is not None for key in LENGTHS) else ()
    merged = {key: value for key, value in under.items() if key not in replaced}
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, dot, rest = key.partition(".")
    if not dot:
        return {first: value}
    return {first: {rest: value} if first == "weights" else _nested(rest, value)}  # a source's name may hold dots


def _parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    with suppress(yaml.YAMLError):
        if equals and key.strip():
            return key.strip(), yaml.safe_load(value)
    raise PapaganError(f"--set takes KEY=VALUE, such as optimizer.lr=1e-3, not {text!r}.")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys and lose the first in silence."""
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, count in keys.items():
            if count > 1:
                raise yaml.YAMLError(f"{key} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, *, keys_once: bool = True) -> dict[str, Any]:
    try:
        values = yaml.load(read_text(path), _Loader if keys_once else yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise PapaganError(f"{path}{place} is not valid YAML: {getattr(error, 'problem', error)}.") from None
    if not isinstance(values, dict | None):
        raise PapaganError(f"{path} should hold settings as `key: value` lines.")
    return values or {}


def validate(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Settings from a file's values. A fault is named by its dotted key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise PapaganError(" ".join(explain(kind, fault) for fault in error.errors())) from None


def explain(kind: type[BaseModel], fault: Any) -> str:
    """One of pydantic's faults as a sentence."""
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        known = _keys(kind)
        close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        return f"There is no setting {key}." + (f" Did you mean {' or '.join(close)}?" if close else "")
    if fault["type"] == "missing":
        return f"The setting {key} is missing."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "model_type":
        message = "should hold `key: value` settings"
    return f"The setting {key} {message}, not {fault['input']!r}." if key else f"In the settings: {message}."


def _keys(kind: type[BaseModel]) -> list[str]:
    keys = list(kind.model_fields)
    for name, field in kind.model_fields.items():
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and get_origin(inner) is None and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _keys(inner)]
    return keys
