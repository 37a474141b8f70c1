"""A tokenizer as the entries of a GGUF."""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
from gguf import GGUFWriter, TokenType
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers import Regex, pre_tokenizers
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.gguf.keys import CHARSMAP_KEY
from papagan.formats.source import Source
from papagan.tokenizer import Tokenizer
from papagan.tokenizer.hf import BYTE_PIECE

_ENGLISH = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CASED = _LEAD + _UPPER + "*" + _LOWER + "+{0}|" + _LEAD + _UPPER + "+" + _LOWER + "*{0}"
_SIGNS = r"| ?[^\s\p{L}\p{N}]+"
# llama.cpp has no field for the rule that cuts text into words, only names for the rules that it knows.
SPLITTERS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "qwen2": [_ENGLISH + "|" + _LEAD + r"\p{L}+|\p{N}" + _SIGNS + r"[\r\n]*|" + _SPACES],
    "llama-bpe": [_ENGLISH + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}" + _SIGNS + r"[\r\n]*|" + _SPACES],
    "gpt-4o": [_CASED.replace("{0}", _ENGLISH + "?") + r"|\p{N}{1,3}" + _SIGNS + r"[\r\n/]*|" + _SPACES],
    "tekken": [_CASED.replace("{0}", "") + r"|\p{N}" + _SIGNS + r"[\r\n/]*|" + _SPACES],
}
_PROBE = "İzmir'de  it's IT'S 1234567 TL, x2 (çayBardağı)...\n\n/yol\t\tson!\r\n   한국어 문장 3개 🦜🦜 a_b  "


def missing_bytes(tokenizer: Tokenizer) -> list[str]:
    """The byte pieces that a vocabulary lacks. llama.cpp aborts where it needs one that is not there."""
    spelt = set(tokenizer.token_bytes)
    if all(bytes([byte]) in spelt for byte in range(0x80, 0xC0)):  # byte fallback, or byte-level BPE
        return []
    return [piece for byte in range(256) if (piece := f"<0x{byte:02X}>") not in tokenizer.pieces]


def with_byte_rows(source: Source) -> Source:
    """With padding rows enough for the missing bytes.

    Each is the mean of the real rows. As an input that is a blank, and its logit is the mean of all logits, which
    leaves it far from the likely tokens.
    """
    config, tokenizer = source.config, source.assets.tokenizer
    if (extra := len(missing_bytes(tokenizer)) - max(0, config.vocab_size - tokenizer.vocab_size)) <= 0:
        return source

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name, tensor in source.weights():
            if name in ("embed.weight", "head.weight"):
                tensor = torch.cat([tensor, tensor.float().mean(0).to(tensor.dtype).expand(extra, -1)])
            yield name, tensor

    return replace(source, config=replace(config, vocab_size=config.vocab_size + extra), weights=weights)


def add_vocabulary(writer: GGUFWriter, tokenizer: Tokenizer, rows: int) -> None:
    """`rows` is the height of the embedding, which llama.cpp takes from the length of the vocabulary."""
    folder = tokenizer.folder
    assert folder is not None
    if tokenizer.vocab_size > rows:
        raise PapaganError(f"The tokenizer in {folder} has {tokenizer.vocab_size} pieces, but the model only {rows}.")
    pieces = tokenizer.pieces + [""] * (rows - tokenizer.vocab_size)
    types = [TokenType.NORMAL if piece else TokenType.UNUSED for piece in pieces]
    for tokens, kind in ((tokenizer.added, TokenType.USER_DEFINED), (tokenizer.control, TokenType.CONTROL)):
        for token in tokens.values():
            types[token] = kind
    raw = read_json(folder / "tokenizer.json") if (folder / "tokenizer.json").exists() else None
    if raw is not None and '"ByteLevel"' in json.dumps(raw.get("decoder")):
        _add_byte_level(writer, raw, folder)
    else:
        _add_sentencepiece(writer, tokenizer, raw, pieces, types)
    writer.add_token_list([piece or f"[PAD{token}]" for token, piece in enumerate(pieces)])
    writer.add_token_types(types)
    writer.add_add_bos_token(tokenizer.add_bos)
    writer.add_add_eos_token(False)
    # Without one, llama.cpp takes a fixed id, which may be a comma here.
    if (start := tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id) is not None:
        writer.add_bos_token_id(start)


def _merges(raw: dict[str, Any]) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in raw["model"]["merges"]]


def _add_byte_level(writer: GGUFWriter, raw: dict[str, Any], folder: Path) -> None:
    words = _words(tokenizers.Tokenizer.from_str(json.dumps(raw)).pre_tokenizer)
    name = next((name for name in SPLITTERS if _words(word_splitter(name)) == words), None)
    if name is None or "merges" not in raw["model"]:
        raise PapaganError(
            f"The tokenizer in {folder} cuts text into words by a rule that is none of llama.cpp's "
            f"{', '.join(SPLITTERS)}, so a GGUF would give the model other ids than it was trained on."
        )
    if name == "llama-bpe" and not raw["model"].get("ignore_merges"):
        name = "dbrx"  # the same rule, without looking whole words up first
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_merges([" ".join(merge) for merge in _merges(raw)])


def word_splitter(name: str) -> pre_tokenizers.PreTokenizer:
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITTERS[name]]
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _words(splitter: pre_tokenizers.PreTokenizer | None) -> list[str]:
    return [word for word, _ in splitter.pre_tokenize_str(_PROBE)] if splitter else []


def _add_sentencepiece(
    writer: GGUFWriter, tokenizer: Tokenizer, raw: dict[str, Any] | None, pieces: list[str], types: list[TokenType]
) -> None:
    folder = tokenizer.folder
    assert folder is not None
    scores = [0.0] * len(pieces)
    model = ModelProto()
    if (folder / "tokenizer.model").exists():
        model.ParseFromString((folder / "tokenizer.model").read_bytes())
    if raw is None:
        merging = model.trainer_spec.model_type == TrainerSpec.BPE
        for token, piece in enumerate(model.pieces):
            scores[token], types[token] = piece.score, TokenType(piece.type)
    elif merging := "merges" in raw["model"]:
        # llama.cpp joins the pair whose result scores highest, so earlier merges get higher scores.
        ranks = {"".join(merge): rank for rank, merge in reversed(list(enumerate(_merges(raw))))}
        for token, piece in enumerate(pieces):
            scores[token] = -float(ranks.get(piece, len(raw["model"]["merges"])))
            if BYTE_PIECE.fullmatch(piece):
                types[token] = TokenType.BYTE
            elif piece == raw["model"].get("unk_token"):
                types[token] = TokenType.UNKNOWN
    if not merging:
        raise PapaganError("The tokenizer is not BPE, so llama.cpp would give the model other ids than it learnt.")
    # llama.cpp finds bytes by their names. Typed as unused, these stay padding to our own reader.
    spare = missing_bytes(tokenizer)
    pieces[tokenizer.vocab_size : tokenizer.vocab_size + len(spare)] = spare
    # llama.cpp applies neither of these to this kind of vocabulary, but our own reader does.
    if model.normalizer_spec.precompiled_charsmap and (raw is None or '"Precompiled"' in json.dumps(raw["normalizer"])):
        writer.add_string(CHARSMAP_KEY, base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode())
    if tokenizer.encode("a  b") == tokenizer.encode("a b"):
        writer.add_remove_extra_whitespaces(True)
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores(scores)
    writer.add_add_space_prefix(tokenizer.dummy_prefix)
    if TokenType.UNKNOWN in types:
        writer.add_unk_token_id(types.index(TokenType.UNKNOWN))
