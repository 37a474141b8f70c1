"""The vocabulary, chat template and sampling defaults inside a GGUF."""

import base64
import ctypes
import json
import weakref
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from papagan.errors import PapaganError
from papagan.formats.gguf.keys import CHARSMAP_KEY, FORMAT_VERSION, OWN_SAMPLING, SAMPLING_KEYS, VERSION_KEY
from papagan.libllama import llama, open_model, read_metadata
from papagan.model.config import PapaganConfig
from papagan.text.templates import ASSISTANT_ID, USER_ID, PapaganTemplate
from papagan.tokenizer.base import Tokenizer
from papagan.tokenizer.spm import Piece, SentencePieceTokenizer

_PIECE_TYPES = {
    llama.LLAMA_TOKEN_ATTR_UNKNOWN: Piece.UNKNOWN,
    llama.LLAMA_TOKEN_ATTR_UNUSED: Piece.UNUSED,
    llama.LLAMA_TOKEN_ATTR_BYTE: Piece.BYTE,
    llama.LLAMA_TOKEN_ATTR_CONTROL: Piece.CONTROL,
    llama.LLAMA_TOKEN_ATTR_USER_DEFINED: Piece.USER_DEFINED,
}


class GgufTokenizer(Tokenizer):
    """llama.cpp's own tokenizer, with its parsing of control tokens off."""

    def __init__(self, path: Path) -> None:
        model = open_model(path, vocab_only=True)
        weakref.finalize(self, llama.llama_model_free, model)
        self.path, self.metadata = path, read_metadata(model)
        self._vocab = vocab = llama.llama_model_get_vocab(model)
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise PapaganError(f"{path} holds no vocabulary, so it cannot be served as a language model.")
        self.is_sentencepiece = llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_SPM
        self.types = [
            _piece_type(llama.llama_vocab_get_attr(vocab, i)) for i in range(llama.llama_vocab_n_tokens(vocab))
        ]
        while self.types[-1] == Piece.UNUSED:  # padding, which must never be sampled
            self.types.pop()
        ids = range(len(self.types))
        self.pieces = [llama.llama_vocab_get_text(vocab, token).decode(errors="replace") for token in ids]
        self.token_bytes = [self._bytes_of(token) for token in ids]
        self.control = {self.pieces[token]: token for token in ids if self.types[token] == Piece.CONTROL}
        self.added = {self.pieces[token]: token for token in ids if self.types[token] == Piece.USER_DEFINED}
        self.end_ids = frozenset(token for token in ids if llama.llama_vocab_is_eog(vocab, token))
        self.bos_id, self.eos_id = (
            i if i in ids else None for i in (llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab))
        )
        self.add_bos = llama.llama_vocab_get_add_bos(vocab)
        self.dummy_prefix = (
            self.metadata.get("tokenizer.ggml.add_space_prefix", str(self.is_sentencepiece)).lower() == "true"
        )

    def _bytes_of(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(4 * len(self.pieces[token]) + 8)
        size = llama.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, False)
        return buffer.raw[:size]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [self._encode_one(text.encode()) for text in texts]

    def _encode_one(self, data: bytes) -> list[int]:
        room = 3 * len(data) + 8  # a space may become the three bytes of "▁"
        ids = (llama.llama_token * room)()
        return ids[: llama.llama_tokenize(self._vocab, data, len(data), ids, room, False, False)]

    def sentencepiece_model(self) -> ModelProto:
        """The vocabulary as the SentencePiece model that it came from."""
        model = ModelProto()
        for token, (piece, kind) in enumerate(zip(self.pieces, self.types, strict=True)):
            model.pieces.add(piece=piece, type=kind, score=llama.llama_vocab_get_score(self._vocab, token))
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        trainer.model_type, trainer.byte_fallback = TrainerSpec.BPE, Piece.BYTE in self.types
        for name, number in (("bos_piece", self.bos_id), ("eos_piece", self.eos_id)):
            setattr(trainer, name, "" if number is None else self.pieces[number])
        normalizer.remove_extra_whitespaces = self.metadata.get("tokenizer.ggml.remove_extra_whitespaces") == "true"
        if VERSION_KEY in self.metadata:
            normalizer.precompiled_charsmap = base64.b64decode(self.metadata.get(CHARSMAP_KEY, ""))
        elif not trainer.byte_fallback and "\n" not in self.pieces:
            # No way to spell a line break: the mark of SentencePiece's default normaliser, which makes it a space.
            normalizer.ParseFromString(SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec())
            normalizer.remove_extra_whitespaces = normalizer.escape_whitespaces = True
        normalizer.add_dummy_prefix = self.dummy_prefix
        return model


def _piece_type(attributes: int) -> int:
    return next((kind for flag, kind in _PIECE_TYPES.items() if attributes & flag), Piece.NORMAL)


def read_gguf_vocabulary(path: Path) -> tuple[Tokenizer, str | None, dict[str, Any], frozenset[int]]:
    """The tokenizer, the chat template's source, the sampling defaults and the end tokens."""
    own = GgufTokenizer(path)
    metadata = own.metadata
    if int(metadata.get(VERSION_KEY, 0)) > FORMAT_VERSION:
        raise PapaganError(f"{path} has format version {metadata[VERSION_KEY]}. Upgrade Papağan to open it.")
    template = metadata.get("tokenizer.chat_template")
    published = own.is_sentencepiece and not template and _is_published_papagan(own)
    normalises = CHARSMAP_KEY in metadata or metadata.get("tokenizer.ggml.remove_extra_whitespaces") == "true"
    tokenizer: Tokenizer = own
    # llama.cpp aborts the process on a character that it cannot spell, and never normalises.
    if own.is_sentencepiece and (published or normalises or Piece.BYTE not in own.types):
        model = own.sentencepiece_model()
        if published:
            template = PapaganTemplate.SIGNATURE
            model.pieces[USER_ID].type = model.pieces[ASSISTANT_ID].type = Piece.CONTROL
        try:
            tokenizer = SentencePieceTokenizer(model, add_bos=own.add_bos)
        except RuntimeError as error:
            raise PapaganError(f"The vocabulary in {path} is not a sound SentencePiece model: {error}") from None
    return tokenizer, template, _sampling_defaults(metadata), own.end_ids


def _is_published_papagan(vocabulary: GgufTokenizer) -> bool:
    metadata, card = vocabulary.metadata, PapaganConfig()
    # Our own file with no template is a base model. Other models of this shape have Llama's bytes at 17 and 18.
    if VERSION_KEY in metadata or vocabulary.types[USER_ID : USER_ID + 1] in ([], [Piece.BYTE]):
        return False
    shape = [metadata.get(f"llama.{key}") for key in ("block_count", "embedding_length", "feed_forward_length")]
    sizes = (card.layers, card.width, card.mlp_width, card.vocab_size)
    named = "papagan" in metadata.get("general.name", "").lower().replace("ğ", "g")
    return named or [*shape, str(vocabulary.vocab_size)] == list(map(str, sizes))


def _sampling_defaults(metadata: dict[str, str]) -> dict[str, Any]:
    keys = {theirs: ours for ours, theirs in SAMPLING_KEYS.items()}
    keys |= {key: key.rpartition(".")[2] for key in metadata if key.startswith(OWN_SAMPLING)}
    defaults = {name: json.loads(metadata[key]) for key, name in keys.items() if key in metadata}
    if defaults.get("top_k", 0) < 0:  # llama.cpp's other way to say "off"
        defaults["top_k"] = 0
    return defaults
