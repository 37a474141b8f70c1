"""The vocabulary, chat templates and sampling defaults inside a GGUF.

SentencePiece, and byte-level BPE with a splitting rule that we know, need no llama.cpp. It reads the other kinds.
"""

import base64
import json
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from gguf.constants import TokenType
from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from papagan.errors import PapaganError
from papagan.files import write_json
from papagan.formats.gguf import keys
from papagan.formats.gguf.header import read_header
from papagan.formats.gguf.splitters import SPLITTERS
from papagan.model.config import PapaganConfig
from papagan.text.templates import ASSISTANT_ID, USER_ID, PapaganTemplate
from papagan.tokenizer import Tokenizer
from papagan.tokenizer.export import save_json_tokenizer
from papagan.tokenizer.hf import JsonTokenizer
from papagan.tokenizer.settings import AddedToken, Settings
from papagan.tokenizer.spm import SentencePieceTokenizer

# llama.cpp retypes tokens by rules of its own in a vocabulary that has one of these.
_IRREGULAR_PIECES = {"<|call|>", "<|calls|>", "<|tool_response>"}
_LEGACY_SETTINGS = {"first": {"legacy": False}, "always": {"legacy": True}}


class GgufVocabulary(NamedTuple):
    tokenizer: Tokenizer
    template: str | None
    named_templates: dict[str, str]
    sampling: dict[str, Any]
    generation: dict[str, Any]
    end_ids: frozenset[int]


def read_gguf_vocabulary(path: Path) -> GgufVocabulary:
    entries = _Entries(path)
    metadata = entries.metadata
    tokenizer, end_ids = entries.tokenizer(), entries.end_ids
    if tokenizer is None:
        from papagan.formats.gguf.llama_tokenizer import LlamaTokenizer

        tokenizer = LlamaTokenizer(path)
        tokenizer.special_tokens = entries.settings.special_tokens | tokenizer.special_tokens
        end_ids = tokenizer.end_ids
    template = PapaganTemplate.SIGNATURE if entries.published else entries.get(keys.TEMPLATE_KEY, str)
    prefix = keys.TEMPLATE_KEY + "."
    named = {key.removeprefix(prefix): entries.get(key, str) for key in metadata if key.startswith(prefix)}
    # Floats are stored in 32 bits, in which 0.7 is 0.699999988.
    stored = {name: entries.get(key, int | float) for name, key in keys.SAMPLING_KEYS.items() if key in metadata}
    sampling = {name: value if name == "top_k" else float(f"{value:.7g}") for name, value in stored.items()}
    try:
        own = [key for key in metadata if key.startswith(keys.OWN_SAMPLING)]
        sampling |= {key.removeprefix(keys.OWN_SAMPLING): json.loads(metadata[key]) for key in own}
        generation = dict(json.loads(metadata.get(keys.GENERATION_KEY, "{}")))
    except (ValueError, TypeError) as error:
        raise PapaganError(f"The sampling defaults in {path} are damaged: {error}.") from None
    return GgufVocabulary(tokenizer, template, named, sampling, generation, end_ids)


def write_tokenizer_files(path: Path, folder: Path) -> None:
    """Write the vocabulary of the GGUF at `path` into `folder`, as a model folder has it."""
    entries = _Entries(path)
    settings = entries.settings
    if entries.kind == "llama":
        (folder / "tokenizer.model").write_bytes(entries.sentencepiece_model().SerializeToString())
        legacy = _LEGACY_SETTINGS.get(settings.prepend_scheme or "", {})
        write_json(
            folder / "tokenizer_config.json", {"add_bos_token": settings.add_bos} | settings.special_tokens | legacy
        )
        return
    inner = entries.byte_level()
    if inner is None:
        raise PapaganError(f"The vocabulary of {path} ('{entries.splitter}') cannot be written as tokenizer files.")
    roles = {role.removesuffix("_token"): piece for role, piece in settings.special_tokens.items()}
    save_json_tokenizer(folder, inner, roles, add_bos=bool(settings.add_bos) and "bos" in roles)


class _Entries:
    """A GGUF's tokenizer keys, with the defaults and corrections that llama.cpp applies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata = read_header(path, tensors=False).metadata
        version = self.get(keys.VERSION_KEY, int, 0)
        if version > keys.FORMAT_VERSION:
            raise PapaganError(f"{path} has format version {version}. Upgrade Papağan to open it.")
        self.ours = version > 0
        self.kind = self.get("tokenizer.ggml.model", str)
        self.splitter = self.get("tokenizer.ggml.pre", str, "")
        self.pieces = self._array("tokens", str, 0)
        if not self.pieces:
            raise PapaganError(f"{path} holds no vocabulary. Of a model in several parts, name the first.")
        self.types = self._array("token_type", int, len(self.pieces), TokenType.NORMAL)
        while len(self.pieces) > 1 and self.types[len(self.pieces) - 1] == TokenType.UNUSED:
            self.pieces.pop()  # padding, which must never be sampled
        del self.types[len(self.pieces) :]
        named_ends = {token for token, piece in enumerate(self.pieces) if piece in keys.END_PIECES}
        if keys.GENERATION_KEY in self.metadata:  # we wrote it, and listed all that the model's folder did
            named_ends = set()
        for token in named_ends:
            self.types[token] = TokenType.CONTROL
        self.settings = self._settings()
        listed_ends = {self._token(key) for key in keys.END_TOKEN_KEYS}
        self.end_ids = frozenset(token for token in listed_ends | named_ends if token is not None)
        self.published = self._is_published_papagan()
        if self.published or self.get(keys.TEMPLATE_KEY, str, "").startswith(PapaganTemplate.SIGNATURE):
            self.types[USER_ID] = self.types[ASSISTANT_ID] = TokenType.CONTROL

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        value = self.metadata.get(key, default)
        if key in self.metadata and not isinstance(value, kind):
            raise PapaganError(f"{self.path} is damaged: its {key} has the wrong type.")
        return value

    def _array(self, name: str, kind: Any, size: int, default: Any = None) -> list[Any]:
        values = self.get(f"tokenizer.ggml.{name}", list, [default] * size)
        if len(values) < size or not all(isinstance(value, kind) for value in values[:1]):
            raise PapaganError(f"{self.path} is damaged: its tokenizer.ggml.{name} does not fit the vocabulary.")
        return values

    def _token(self, key: str) -> int | None:
        defaults = {"bos_token": 1, "eos_token": 2, "unk_token": 0} if self.kind == "llama" else {}
        token = self.get(key, int, {keys.SPECIAL_TOKEN_KEYS[role]: n for role, n in defaults.items()}.get(key))
        return token if token in range(len(self.pieces)) else None

    def _settings(self) -> Settings:
        roles = {role: self._token(key) for role, key in keys.SPECIAL_TOKEN_KEYS.items()}
        usual_bos = self.kind == "llama" or (self.splitter in SPLITTERS and SPLITTERS[self.splitter].add_bos)
        stripping = {}
        if any(name in self.get("general.name", str, "").lower() for name in ("phi-3", "phi3")):
            # The file has no field for tokens that swallow the white space after them, so llama.cpp goes by the name.
            for token in self._of_type(TokenType.CONTROL, TokenType.USER_DEFINED):
                stripping[token] = AddedToken(
                    self.pieces[token], rstrip=self.pieces[token] not in ("<s>", "<|endoftext|>")
                )
        scheme = self.get(keys.PREPEND_SCHEME_KEY, str) if self.ours else None
        return Settings(
            special_tokens={role: self.pieces[token] for role, token in roles.items() if token is not None},
            added_tokens=stripping,
            add_bos=self.get("tokenizer.ggml.add_bos_token", bool, usual_bos),
            prepend_scheme=scheme if scheme in _LEGACY_SETTINGS else None,
        )

    def _of_type(self, *types: TokenType) -> list[int]:
        wanted = set(map(int, types))
        return [token for token, kind in enumerate(self.types) if kind in wanted]

    def _is_published_papagan(self) -> bool:
        # Our own file with no template is a base model. Other models of this shape have Llama's bytes at 17 and 18.
        if self.ours or self.kind != "llama" or self.metadata.get(keys.TEMPLATE_KEY):
            return False
        if len(self.types) <= ASSISTANT_ID or self.types[USER_ID] == TokenType.BYTE:
            return False
        card = PapaganConfig()
        shape = [
            self.metadata.get(f"llama.{key}") for key in ("block_count", "embedding_length", "feed_forward_length")
        ]
        named = "papagan" in self.get("general.name", str, "").lower().replace("ğ", "g")
        return named or [*shape, len(self.pieces)] == [card.layers, card.width, card.mlp_width, card.vocab_size]

    def tokenizer(self) -> Tokenizer | None:
        """None for a vocabulary that is left to llama.cpp."""
        if not _IRREGULAR_PIECES.isdisjoint(self.pieces):
            return None
        if self.kind == "llama":
            foreign = not self.ours and not self.published
            try:
                return SentencePieceTokenizer(self.sentencepiece_model(), self.settings, prefix_after_added=foreign)
            except (RuntimeError, ValueError) as error:
                if len(self._of_type(TokenType.BYTE)) == 256:
                    return None
                # llama.cpp would abort the process on a character that it cannot spell.
                raise PapaganError(
                    f"The vocabulary in {self.path} is not a sound SentencePiece model: {error}"
                ) from None
        inner = self.byte_level()
        if inner is None:
            return None
        tokenizer = JsonTokenizer(inner, self.settings)
        tokenizer.add_bos = bool(self.settings.add_bos)
        for token in self._of_type(TokenType.UNUSED):
            tokenizer.token_bytes[token] = b""
        return tokenizer

    def sentencepiece_model(self) -> ModelProto:
        """The vocabulary as the SentencePiece model that it came from."""
        model = ModelProto()
        scores = self._array("scores", int | float, len(self.pieces), 0.0)
        add = model.pieces.add
        for piece, kind, score in zip(self.pieces, self.types, scores, strict=False):
            add(piece=piece, type=kind, score=score)
        for token in self._of_type(TokenType.USER_DEFINED):
            model.pieces[token].piece = self.pieces[token].replace(" ", "▁")
        for token in self._of_type(TokenType.UNKNOWN)[1:]:  # padding, in some files; SentencePiece allows one
            model.pieces[token].type = TokenType.UNUSED
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        trainer.model_type, trainer.byte_fallback = TrainerSpec.BPE, TokenType.BYTE in self.types
        trainer.bos_piece, trainer.eos_piece = (
            self.settings.special_tokens.get(r, "") for r in ("bos_token", "eos_token")
        )
        normalizer.remove_extra_whitespaces = self.get("tokenizer.ggml.remove_extra_whitespaces", bool, False)
        if self.ours:
            normalizer.precompiled_charsmap = base64.b64decode(self.get(keys.CHARSMAP_KEY, str, ""))
        elif not trainer.byte_fallback and "\n" not in self.pieces:
            # No way to spell a line break: the mark of SentencePiece's default normaliser, which makes it a space.
            normalizer.ParseFromString(SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec())
            normalizer.remove_extra_whitespaces = normalizer.escape_whitespaces = True
        normalizer.add_dummy_prefix = self.get("tokenizer.ggml.add_space_prefix", bool, True)
        return model

    def byte_level(self) -> tokenizers.Tokenizer | None:
        if self.kind != "gpt2" or self.splitter not in SPLITTERS:
            return None
        splitter = SPLITTERS[self.splitter]
        ids = {piece: token for token, piece in enumerate(self.pieces)}
        merges = [tuple(merge.split(" ")) for merge in self._array("merges", str, 0)]
        try:
            model = tokenizers.models.BPE(ids, merges, ignore_merges=splitter.whole_words_first)
        except Exception:  # a merge of pieces that are not there, which llama.cpp passes over
            return None
        inner = tokenizers.Tokenizer(model)
        inner.pre_tokenizer, inner.decoder = splitter.pre_tokenizer(), tokenizers.decoders.ByteLevel()
        added = self._of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        special = [self.types[token] != TokenType.USER_DEFINED for token in added]
        pairs = zip(added, special, strict=True)
        inner.add_tokens([tokenizers.AddedToken(self.pieces[n], special=flag, normalized=False) for n, flag in pairs])
        return inner
