"""A SentencePiece model."""

from pathlib import Path

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.tokenizer.base import Tokenizer

Piece = ModelProto.SentencePiece


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: ModelProto, *, add_bos: bool = True) -> None:
        self._processor = SentencePieceProcessor(model_proto=model.SerializeToString())
        self.pieces = [piece.piece for piece in model.pieces]
        self.token_bytes = [_bytes_of(piece) for piece in model.pieces]
        self.control = {p.piece: i for i, p in enumerate(model.pieces) if p.type == Piece.CONTROL}
        self.added = {p.piece: i for i, p in enumerate(model.pieces) if p.type == Piece.USER_DEFINED}
        self.bos_id, self.eos_id = (i if i >= 0 else None for i in (self._processor.bos_id(), self._processor.eos_id()))
        self.add_bos = add_bos
        self.dummy_prefix = model.normalizer_spec.add_dummy_prefix

    @classmethod
    def from_folder(cls, folder: Path) -> "SentencePieceTokenizer":
        path, settings = folder / "tokenizer.model", folder / "tokenizer_config.json"
        add_bos = read_json(settings).get("add_bos_token", True) if settings.exists() else True
        try:
            tokenizer = cls(ModelProto.FromString(path.read_bytes()), add_bos=add_bos)
        except (DecodeError, RuntimeError) as error:
            raise PapaganError(f"{path} is cut off or is not a SentencePiece model ({error}).") from None
        tokenizer.folder = folder
        return tokenizer

    def _encode(self, texts: list[str]) -> list[list[int]]:
        # A list starts a pool of threads, which one text does not repay.
        return [self._processor.encode(texts[0])] if len(texts) == 1 else self._processor.encode(texts)


def _bytes_of(piece: ModelProto.SentencePiece) -> bytes:
    if piece.type == Piece.BYTE:
        return bytes([int(piece.piece[1:-1], 16)])
    if piece.type in (Piece.CONTROL, Piece.UNKNOWN, Piece.UNUSED):
        return b""
    return piece.piece.replace("▁", " ").encode()
