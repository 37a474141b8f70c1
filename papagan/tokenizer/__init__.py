"""SentencePiece, `tokenizer.json` and a GGUF's vocabulary behind one face."""

from pathlib import Path

from papagan.errors import PapaganError
from papagan.tokenizer.base import Decoder, Tokenizer, clean_text, common_prefix, mend_surrogates

__all__ = ["Decoder", "Tokenizer", "clean_text", "common_prefix", "load_tokenizer", "mend_surrogates"]


def load_tokenizer(folder: Path) -> Tokenizer:
    """Where a folder has both files, `tokenizer.json` wins, as in transformers."""
    if (folder / "tokenizer.json").exists():
        from papagan.tokenizer.hf import JsonTokenizer

        return JsonTokenizer.from_folder(folder)
    if (folder / "tokenizer.model").exists():
        from papagan.tokenizer.spm import SentencePieceTokenizer

        return SentencePieceTokenizer.from_folder(folder)
    raise PapaganError(f"{folder} has neither tokenizer.json nor tokenizer.model.")
