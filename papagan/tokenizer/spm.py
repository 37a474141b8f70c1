"""A SentencePiece model."""

from pathlib import Path

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from papagan.errors import PapaganError
from papagan.tokenizer.base import Markers, Tokenizer
from papagan.tokenizer.settings import Settings, read_settings

Piece = ModelProto.SentencePiece


def read_sentencepiece_model(folder: Path, settings: Settings) -> ModelProto:
    """With the tokens that only the other files list."""
    path = folder / "tokenizer.model"
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise PapaganError(f"{path} is cut off or is not a SentencePiece model ({error}).") from None
    _add_tokens(model, settings)
    return model


def _add_tokens(model: ModelProto, settings: Settings) -> None:
    settings.check_added_ids(len(model.pieces))
    for token, added in sorted(settings.added_tokens.items()):
        while len(model.pieces) <= token:
            model.pieces.add(piece=f"<|unused_{len(model.pieces)}|>", type=Piece.CONTROL)
        piece = model.pieces[token]
        # Models rename their reserved tokens in these files.
        if piece.piece != added.content and piece.type in (Piece.NORMAL, Piece.BYTE):
            raise added.misplaced(token)
        piece.piece = added.content
        if piece.type not in (Piece.UNKNOWN, Piece.BYTE):
            piece.type = Piece.CONTROL if added.special else Piece.USER_DEFINED
    special = settings.special_markers
    for piece in model.pieces if special else ():
        if piece.piece in special and piece.type not in (Piece.UNKNOWN, Piece.BYTE):
            piece.type = Piece.CONTROL


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: ModelProto, settings: Settings, *, prefix_after_added: bool = False) -> None:
        """`prefix_after_added` starts a new text after each user-defined piece, as llama.cpp does."""
        self._read_vocabulary(model)
        spec = model.normalizer_spec
        self.dummy_prefix = spec.add_dummy_prefix
        # SentencePiece always adds its prefix, so under another scheme we add it in its place.
        if self.dummy_prefix and not spec.remove_extra_whitespaces:
            self.prepend_scheme = settings.prepend_scheme
        if self.prepend_scheme:
            model = ModelProto.FromString(model.SerializeToString())
            model.normalizer_spec.add_dummy_prefix = False
            self.dummy_prefix = self.prepend_scheme != "never"
        self._processor = SentencePieceProcessor(model_proto=model.SerializeToString())
        splits = self.prepend_scheme or (prefix_after_added and self.dummy_prefix)
        self._added_markers = Markers(self.added) if splits else None
        self._read_roles(settings)

    @classmethod
    def from_folder(cls, folder: Path) -> "SentencePieceTokenizer":
        settings = read_settings(folder)
        try:
            tokenizer = cls(read_sentencepiece_model(folder, settings), settings)
        except RuntimeError as error:
            path = folder / "tokenizer.model"
            raise PapaganError(f"{path} is cut off or is not a SentencePiece model ({error}).") from None
        tokenizer.folder = folder
        return tokenizer

    def _read_vocabulary(self, model: ModelProto) -> None:
        self.pieces = [piece.piece for piece in model.pieces]
        self.token_bytes = [piece.replace("▁", " ").encode() for piece in self.pieces]
        self.control, self.added = {}, {}
        normal = Piece.NORMAL
        for token, piece in enumerate(model.pieces):
            if piece.type == normal:
                continue
            if piece.type == Piece.USER_DEFINED:
                self.added[piece.piece] = token
            elif piece.type == Piece.BYTE:
                self.token_bytes[token] = bytes.fromhex(piece.piece[3:-1])
            else:
                self.token_bytes[token] = b""
                if piece.type != Piece.UNUSED:
                    self.control[piece.piece] = token

    def _read_roles(self, settings: Settings) -> None:
        own = {f"{role}_token": getattr(self._processor, f"{role}_id")() for role in ("bos", "eos", "unk", "pad")}
        self.special_tokens = {role: self.pieces[token] for role, token in own.items() if token >= 0}
        self.special_tokens |= {role: piece for role, piece in settings.special_tokens.items() if piece in self.pieces}
        self.bos_id, self.eos_id = (
            self.pieces.index(self.special_tokens[role]) if role in self.special_tokens else None
            for role in ("bos_token", "eos_token")
        )
        self.add_bos = settings.add_bos is not False
        self.strips_left = {token for token, added in settings.added_tokens.items() if added.lstrip}
        self.strips_right = {token for token, added in settings.added_tokens.items() if added.rstrip}

    def _encode(self, texts: list[str]) -> list[list[int]]:
        # A list starts a pool of threads, which one text does not repay.
        if self._added_markers or len(texts) == 1:
            return [self._encode_one(text, self.dummy_prefix) for text in texts]
        return self._processor.encode(texts)

    def _encode_after_marker(self, text: str) -> list[int]:
        return self._encode_one(text, self.prepend_scheme == "always")

    def _encode_one(self, text: str, prefix: bool) -> list[int]:
        if self._added_markers is None:
            return self._processor.encode(text)
        ids = []
        for part in self._added_markers.split(text):
            if isinstance(part, int):
                ids.append(part)
            else:
                needs_space = self.prepend_scheme and prefix and not part.startswith((" ", "▁"))
                ids += self._processor.encode(" " + part if needs_space else part)
            prefix = self.prepend_scheme == "always"
        return ids
