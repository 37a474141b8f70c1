"""A row's other fields. Names and addresses have no pattern, so only known or wanted fields are carried over."""

import math
import re
from collections.abc import Iterable
from typing import Any

from papagan_training.common.readers import column_key
from papagan_training.corpus.language import Language
from papagan_training.corpus.masks import Masker
from papagan_training.corpus.repair import Repairer

HARMLESS = (
    *("id", "url", "link", "title", "başlık", "date", "tarih", "timestamp", "year", "yıl", "language", "lang", "dil"),
    *("license", "licence", "lisans", "category", "kategori", "topic", "konu", "tags", "etiketler"),
    # FineWeb-2's.
    *("dump", "file_path", "language_score", "language_script", "minhash_cluster_size", "top_langs"),
    # Where an earlier cleaning or another tool keeps such fields.
    *("metadata", "meta"),
)
_MARKUP = re.compile(r"&#|&nbsp|</|[\xad\u200b-\u200f\u2060]")
_MAX_DEPTH = 32


class Fields:
    """Chooses and masks fields. `wanted` are those that the user asked for."""

    def __init__(self, language: Language, wanted: Iterable[str] = ()) -> None:
        self._mask, self._repair = Masker(language), Repairer(language)
        self._wanted = set(map(column_key, wanted))
        self._harmless = set(map(column_key, HARMLESS))

    def choose(self, value: Any, left_out: set[str], depth: int = 0) -> Any:
        """A wanted field stays whole, and a harmless one is searched within. The others' names go to `left_out`."""
        if depth > _MAX_DEPTH:
            return None
        if isinstance(value, list):
            return [self.choose(item, left_out, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        chosen = {}
        for name, item in value.items():
            if column_key(name) in self._wanted:
                chosen[name] = item
            elif column_key(name) in self._harmless:
                chosen[name] = self.choose(item, left_out, depth + 1)
            else:
                left_out.add(name)
        return chosen

    def mask(self, value: Any, name: str = "", depth: int = 0) -> Any:
        """A masked copy of any value, made of what JSON can hold. `name` is that of the field it is in."""
        if value is None or isinstance(value, bool):
            return value
        if depth > _MAX_DEPTH or isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, dict):
            return {self._mask(str(key)): self.mask(item, str(key), depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask(item, name, depth + 1) for item in value]
        if isinstance(value, float) and not value.is_integer():
            return value
        text = str(int(value) if isinstance(value, float) else value)
        # A field stays as it came, unless repair brings an identifier to light.
        for form in [self._repair(text), text] if _MARKUP.search(text) else [text]:
            masked = self._labelled(form, name)
            if masked != form:
                return masked
        return value if isinstance(value, int | float) else text

    def _labelled(self, text: str, name: str) -> str:
        """A column called `hesap_no` labels its numbers as those words would in a text."""
        label = " ".join(re.findall(r"[^\W\d_]+", name[-40:])) + ": "
        return self._mask(label + text).removeprefix(label)
