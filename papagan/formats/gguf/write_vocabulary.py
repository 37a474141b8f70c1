"""A tokenizer, its chat templates and its sampling defaults as the entries of a GGUF."""

import base64
import json
from pathlib import Path
from typing import Any

import tokenizers
from gguf import GGUFWriter, TokenType
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.assets import DEFAULT_FIELDS, Assets
from papagan.formats.gguf import keys
from papagan.formats.gguf.splitters import SPLITTERS, splitter_name
from papagan.sampling import Sampling
from papagan.tokenizer import Tokenizer
from papagan.tokenizer.hf import BYTE_PIECE
from papagan.tokenizer.settings import read_settings
from papagan.tokenizer.spm import read_sentencepiece_model


def missing_bytes(tokenizer: Tokenizer) -> list[str]:
    """The byte pieces that a vocabulary lacks. llama.cpp aborts where it needs one that is not there."""
    spelt = set(tokenizer.token_bytes)
    if all(bytes([byte]) in spelt for byte in range(0x80, 0xC0)):  # byte fallback, or byte-level BPE
        return []
    pieces = set(tokenizer.pieces)
    return [f"<0x{byte:02X}>" for byte in range(256) if f"<0x{byte:02X}>" not in pieces]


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
    start = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
    if start is not None:
        writer.add_bos_token_id(start)
    roles = tokenizer.special_tokens
    if TokenType.UNKNOWN in types:
        roles = roles | {"unk_token": pieces[types.index(TokenType.UNKNOWN)]}
    for role in ("unk_token", "pad_token", "sep_token", "mask_token"):
        if roles.get(role) and roles[role] in pieces:
            writer.add_uint32(keys.SPECIAL_TOKEN_KEYS[role], pieces.index(roles[role]))


def add_chat(writer: GGUFWriter, assets: Assets) -> None:
    sources = assets.named_templates | ({"default": assets.template.source} if assets.template else {})
    writer.add_chat_template([{"name": name, "template": source} for name, source in sources.items()])
    ends = sorted(assets.end_ids, key=lambda token: (token != assets.tokenizer.eos_id, token))
    if len(ends) > len(keys.END_TOKEN_KEYS):
        known_by_name = [token for token, piece in enumerate(assets.tokenizer.pieces) if piece in keys.END_PIECES]
        ends = ends[:1] + [token for token in ends[1:] if token not in known_by_name]
    if len(ends) > len(keys.END_TOKEN_KEYS):
        raise PapaganError(f"A GGUF holds three end tokens at most, but this model has {len(ends)}: {ends}.")
    for key, token in zip(keys.END_TOKEN_KEYS, ends, strict=False):
        writer.add_uint32(key, token)
    # "Off" is written too, or llama.cpp would apply its own top-p and min-p.
    for field in DEFAULT_FIELDS:
        value = getattr(assets.defaults, field)
        if field == "top_k":
            writer.add_sampling_top_k(min(value, 2**31 - 1))
        elif field in keys.SAMPLING_KEYS:
            writer.add_float32(keys.SAMPLING_KEYS[field], value)
        elif value != getattr(Sampling(), field):
            writer.add_string(keys.OWN_SAMPLING + field, json.dumps(value))
    writer.add_string(keys.GENERATION_KEY, json.dumps(assets.generation_config()))


def _merges(raw: dict[str, Any]) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in raw["model"]["merges"]]


def _add_byte_level(writer: GGUFWriter, raw: dict[str, Any], folder: Path) -> None:
    rule = tokenizers.Tokenizer.from_str(json.dumps(raw)).pre_tokenizer
    name = splitter_name(rule, bool(raw["model"].get("ignore_merges")))
    if name is None or "merges" not in raw["model"]:
        raise PapaganError(
            f"The tokenizer in {folder} cuts text into words by a rule that is none of llama.cpp's "
            f"{', '.join(SPLITTERS)}, so a GGUF would give the model other ids than it was trained on."
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_merges([" ".join(merge) for merge in _merges(raw)])


def _add_sentencepiece(
    writer: GGUFWriter, tokenizer: Tokenizer, raw: dict[str, Any] | None, pieces: list[str], types: list[TokenType]
) -> None:
    folder = tokenizer.folder
    assert folder is not None
    scores = [0.0] * len(pieces)
    model = ModelProto()
    if raw is not None and (folder / "tokenizer.model").exists():
        model.ParseFromString((folder / "tokenizer.model").read_bytes())  # for its normaliser alone
    merging = raw is not None and "merges" in raw["model"]
    if raw is None:
        model = read_sentencepiece_model(folder, read_settings(folder))
        merging = model.trainer_spec.model_type == TrainerSpec.BPE
        for token, piece in enumerate(model.pieces):
            scores[token], types[token] = piece.score, TokenType(piece.type)
    elif merging:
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
    # llama.cpp applies neither of these two to this kind of vocabulary, but our own reader does.
    if model.normalizer_spec.precompiled_charsmap and (raw is None or '"Precompiled"' in json.dumps(raw["normalizer"])):
        writer.add_string(keys.CHARSMAP_KEY, base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode())
    if tokenizer.encode("a  b") == tokenizer.encode("a b"):
        writer.add_remove_extra_whitespaces(True)
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores(scores)
    writer.add_add_space_prefix(tokenizer.dummy_prefix)
    if tokenizer.prepend_scheme:
        writer.add_string(keys.PREPEND_SCHEME_KEY, tokenizer.prepend_scheme)
