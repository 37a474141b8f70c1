"""The rules that cut text into words for byte-level BPE. A GGUF has no field for one, only llama.cpp's name for it."""

from dataclasses import dataclass, replace

from tokenizers import Regex, pre_tokenizers

_ENGLISH = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
# It shows every difference between the rules below.
_PROBE = "İzmir'de Ahmet'te  it's IT'S 1234567 TL, x2 (çayBardağı)...\n\n/yol\t\tson!\r\n   한국어 3개 हिन्दी 🦜🦜 a_b  "


@dataclass(frozen=True)
class Splitter:
    patterns: tuple[str, ...]
    whole_words_first: bool = False  # a word that is a piece is not merged from its bytes
    add_bos: bool = False  # unless the file says

    def pre_tokenizer(self) -> pre_tokenizers.PreTokenizer:
        steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in self.patterns]
        return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _any_of(*patterns: str) -> tuple[str]:
    return ("|".join([*patterns, _SPACES]),)


def _cased_words(suffix: str = "") -> str:
    return f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"


_WORD, _SIGNS_LINE = _LEAD + r"\p{L}+", _SIGNS + r"[\r\n]*"
_DBRX = Splitter(_any_of(_ENGLISH, _WORD, _DIGITS, _SIGNS_LINE))
_MARKED_WORD, _UNMARKED_SIGNS = _LEAD + r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
# The first name of each is the one that we write.
_NAMED = {
    "gpt-2 phi-2 mpt olmo exaone4": Splitter((_GPT2,)),
    "smollm starcoder refact command-r exaone": Splitter((_DIGIT, _GPT2)),
    "qwen2 deepseek-r1-qwen stablelm2": Splitter(_any_of(_ENGLISH, _WORD, _DIGIT, _SIGNS_LINE)),
    "qwen35": Splitter(_any_of(_ENGLISH, _MARKED_WORD, _DIGIT, _UNMARKED_SIGNS)),
    "ufakzeka": Splitter(_any_of(_WORD, _DIGIT, _SIGNS_LINE)),
    "dbrx smaug-bpe": _DBRX,
    "llama-bpe llama3 llama-v3 falcon3": replace(_DBRX, whole_words_first=True, add_bos=True),
    "gpt-4o llama4": Splitter(_any_of(_cased_words(_ENGLISH + "?"), _DIGITS, _SIGNS + r"[\r\n/]*")),
    "tekken pixtral": Splitter(_any_of(_cased_words(), _DIGIT, _SIGNS + r"[\r\n/]*"), True, True),
}
SPLITTERS = {name: splitter for names, splitter in _NAMED.items() for name in names.split()}


def splitter_name(pre_tokenizer: pre_tokenizers.PreTokenizer | None, whole_words_first: bool) -> str | None:
    """llama.cpp's name for a tokenizer's rule, if it has one."""
    words = _words(pre_tokenizer) if pre_tokenizer else None
    same = [name for name, splitter in SPLITTERS.items() if _words(splitter.pre_tokenizer()) == words]
    return min(same, key=lambda name: SPLITTERS[name].whole_words_first != whole_words_first, default=None)


def _words(pre_tokenizer: pre_tokenizers.PreTokenizer) -> list[str]:
    return [word for word, _ in pre_tokenizer.pre_tokenize_str(_PROBE)]
