"""What the files beside a vocabulary say of it, read as transformers reads them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from papagan.errors import PapaganError
from papagan.files import read_json

# Where a text with no space before it gets one: at the start of the input alone, after markers too, or nowhere.
PrependScheme = Literal["first", "always", "never"]
# Ids past the vocabulary that nothing names are filled in, so a stray id must not ask for millions.
MOST_ADDED_TOKENS = 200_000


@dataclass(frozen=True)
class AddedToken:
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False

    def misplaced(self, token: int) -> PapaganError:
        return PapaganError(
            f"The added token {self.content!r} cannot have the id {token} in this vocabulary. "
            "Check added_tokens.json and tokenizer_config.json."
        )


@dataclass(frozen=True)
class Settings:
    special_tokens: dict[str, str] = field(default_factory=dict)  # by role, such as pad_token
    special_ids: dict[str, int] = field(default_factory=dict)  # from config.json, for roles that nothing spells
    added_tokens: dict[int, AddedToken] = field(default_factory=dict)
    more_special: tuple[str, ...] = ()  # control tokens with no role
    add_bos: bool | None = None
    prepend_scheme: PrependScheme | None = None  # None leaves it to the vocabulary's own file

    @property
    def special_markers(self) -> set[str]:
        """The special tokens that text must never encode to. Some models pad with an ordinary piece, such as `!`."""
        pieces = (*self.special_tokens.values(), *self.more_special)
        return {piece for piece in pieces if len(piece) > 2 and not piece.lstrip("▁Ġ").isalnum()}

    def check_added_ids(self, vocab_size: int) -> None:
        for token, added in self.added_tokens.items():
            if not 0 <= token < vocab_size + MOST_ADDED_TOKENS or not added.content:
                raise added.misplaced(token)


def read_settings(folder: Path) -> Settings:
    config, roles, settings, added = (
        read_json(folder / name) if (folder / name).exists() else {}
        for name in ("config.json", "special_tokens_map.json", "tokenizer_config.json", "added_tokens.json")
    )
    values = {key: value for file in (config, roles, settings) for key, value in file.items() if value is not None}
    try:
        return _settings(values, added)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise PapaganError(f"The special or added tokens in {folder} are not listed properly: {error!r}.") from None


def _settings(values: dict[str, Any], added_ids: dict[str, int]) -> Settings:
    extra = values.get("extra_special_tokens") or []
    if isinstance(extra, dict):
        values, extra = values | extra, []
    roles = {key: token for key, token in values.items() if key.endswith("_token") and isinstance(token, str | dict)}
    special_tokens = {role: _content(token) for role, token in roles.items()}
    more_special = tuple(map(_content, [*extra, *values.get("additional_special_tokens", [])]))
    special = {*special_tokens.values(), *more_special}
    added = {int(token): AddedToken(piece, piece in special) for piece, token in added_ids.items()}
    for token, entry in values.get("added_tokens_decoder", {}).items():
        flags = {name: bool(entry.get(name)) for name in ("lstrip", "rstrip", "normalized")}
        piece = _content(entry)
        added[int(token)] = AddedToken(piece, bool(entry.get("special")) or piece in special, **flags)
    ids = {role: values.get(f"{role}_id") for role in ("bos_token", "eos_token")}
    special_ids = {role: token for role, token in ids.items() if isinstance(token, int)}
    add_bos = values.get("add_bos_token")
    return Settings(special_tokens, special_ids, added, more_special, add_bos, _prepend_scheme(values))


def _content(token: str | dict[str, Any]) -> str:
    piece = token["content"] if isinstance(token, dict) else token
    if not isinstance(piece, str):
        raise TypeError(f"{piece!r} is not text")
    return piece


def _prepend_scheme(values: dict[str, Any]) -> PrependScheme | None:
    """transformers' Llama tokenizer decides this from its settings, whatever the vocabulary's file says."""
    name = values.get("tokenizer_class", "Llama" if "legacy" in values else "")
    if not name.startswith("Llama"):
        return None
    if values.get("add_prefix_space") is False:
        return "never"
    return "always" if values.get("legacy") else "first"
