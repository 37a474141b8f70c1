"""llama.cpp's own tokenizer, for the vocabularies that we do not build ourselves."""

import ctypes
import weakref
from pathlib import Path

from papagan.libllama import llama, open_model
from papagan.tokenizer import Tokenizer


class LlamaTokenizer(Tokenizer):
    def __init__(self, path: Path) -> None:
        # An empty list of devices: llama.cpp would otherwise ask each GPU for its memory, which takes a context on it.
        no_devices = (ctypes.c_void_p * 1)()
        model = open_model(path, vocab_only=True, n_gpu_layers=0, devices=ctypes.addressof(no_devices))
        weakref.finalize(self, llama.llama_model_free, model)
        self._vocab = vocab = llama.llama_model_get_vocab(model)
        attributes = [llama.llama_vocab_get_attr(vocab, token) for token in range(llama.llama_vocab_n_tokens(vocab))]
        while attributes and attributes[-1] == llama.LLAMA_TOKEN_ATTR_UNUSED:  # padding, which must never be sampled
            attributes.pop()
        ids = range(len(attributes))

        def having(flag: int) -> list[int]:
            return [token for token in ids if attributes[token] & flag]

        self.pieces = [llama.llama_vocab_get_text(vocab, token).decode(errors="replace") for token in ids]
        self.token_bytes = [self._bytes_of(token) for token in ids]
        self.control = {self.pieces[token]: token for token in having(llama.LLAMA_TOKEN_ATTR_CONTROL)}
        added = having(llama.LLAMA_TOKEN_ATTR_USER_DEFINED)
        self.added = {self.pieces[token]: token for token in added if self.pieces[token] not in self.control}
        self.strips_left = set(having(llama.LLAMA_TOKEN_ATTR_LSTRIP))
        self.strips_right = set(having(llama.LLAMA_TOKEN_ATTR_RSTRIP))
        self.end_ids = frozenset(token for token in ids if llama.llama_vocab_is_eog(vocab, token))
        roles = {f"{role}_token": getattr(llama, f"llama_vocab_{role}")(vocab) for role in ("bos", "eos", "pad", "sep")}
        known = {role: token for role, token in roles.items() if token in ids}
        self.special_tokens = {role: self.pieces[token] for role, token in known.items()}
        self.bos_id, self.eos_id = known.get("bos_token"), known.get("eos_token")
        self.add_bos = llama.llama_vocab_get_add_bos(vocab)
        self.dummy_prefix = b"".join(self.token_bytes[token] for token in self._encode_one(b"a")).startswith(b" ")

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
