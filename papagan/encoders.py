"""Embedding models and rerankers: BERT and XLM-R encoders in the layout of sentence-transformers."""

import atexit
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from papagan.backends.encoder import EncoderBackend, EncoderProcess, open_encoder
from papagan.checkpoint.locate import locate
from papagan.engine.embedding import Batcher, Call
from papagan.errors import PapaganError, RequestError
from papagan.formats.encoder.config import is_encoder, read_encoder_config, read_settings
from papagan.formats.encoder.head import normalise, read_head
from papagan.formats.encoder.tokenizer import EncoderTokenizer
from papagan.model.encoder_config import encoder_shapes
from papagan.options import Options

__all__ = ["Encoded", "Encoder", "is_encoder"]

MOST_TEXTS = 2048  # in one call, as in OpenAI's API
CHARACTERS_A_TOKEN = 64  # of a text, no more is read than this for each token that the model takes
_TOKENISED_AT_ONCE = 64  # texts


class Encoded(NamedTuple):
    values: np.ndarray  # float32: a vector for each text, or a score for each document
    tokens: int


class Encoder:
    """Thread-safe; the texts of all callers are batched together. With `process`, a child process computes."""

    def __init__(self, model: str | Path, options: Options | None = None, *, process: bool = False) -> None:
        self.path = locate(model)
        if not is_encoder(self.path):
            raise PapaganError(f"{model} is not an embedding model or a reranker.")
        self.config = read_encoder_config(self.path)
        self._settings = settings = read_settings(self.path, self.config)
        self._tokenizer = EncoderTokenizer(self.path, settings)
        if self._tokenizer.vocab_size > self.config.vocab_size:
            pieces, rows = self._tokenizer.vocab_size, self.config.vocab_size
            raise PapaganError(f"The tokenizer in {self.path} has {pieces} pieces, but the model only {rows}.")
        self._head = read_head(self.path, self.config, settings)
        self._width = len(self._head(np.ones((1, self.config.width), np.float32)))
        self.kind, self.max_tokens, self.prompts = settings.kind, settings.max_tokens, settings.prompts
        self.dimensions = min(self._width, settings.dimensions or self._width)
        self.parameters = sum(map(math.prod, encoder_shapes(self.config).values()))
        backend = (EncoderProcess if process else open_encoder)(self.path, self.config, options or Options())
        self._backend: EncoderBackend | None = backend
        self.backend, self.weight_bytes = backend.name, backend.weight_bytes
        self._batcher = Batcher(backend.hidden_states, backend.batch_tokens, self.config.first_position)
        atexit.register(self.close)
        probe = self.embed("a", truncate=True) if self.kind == "embedding" else self.rerank("a", ["a"], truncate=True)
        if not np.isfinite(probe.values).all():
            self.close()
            raise PapaganError(f"The output of {model} is NaN or infinite. Try --dtype float32, or fetch it again.")

    @property
    def failure(self) -> str | None:
        """Why the encoder stopped by itself."""
        ended = isinstance(self._backend, EncoderProcess) and not self._backend.alive
        return self._batcher.failure or ("The encoder's process ended." if ended else None)

    def embed(
        self,
        texts: str | Sequence[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> Encoded:
        """A vector for each text. A text over `max_tokens` is refused, or with `truncate` cut."""
        return _wait(self.start_embed(texts, prompt_name=prompt_name, dimensions=dimensions, truncate=truncate))

    def rerank(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> Encoded:
        """A score for each document, in their order. Higher is more relevant."""
        return _wait(self.start_rerank(query, documents, truncate=truncate))

    def start_embed(
        self,
        texts: str | Sequence[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> Future[Encoded]:
        """As `embed`, but returns once the texts are tokenised. Cancelling the future drops the rest of the work."""
        if self.kind != "embedding":
            raise RequestError("This model is a reranker: it scores documents and gives no embeddings.", "model")
        if prompt_name is not None and prompt_name not in self.prompts:
            known = ", ".join(self.prompts) or "none"
            raise RequestError(f"This model has no prompt '{prompt_name}'. It has: {known}.", "prompt_name")
        if dimensions is not None and not 1 <= dimensions <= self._width:
            raise RequestError(f"dimensions is from 1 to {self._width} for this model, not {dimensions}.", "dimensions")
        prompt = self._settings.default_prompt if prompt_name is None else self.prompts[prompt_name]
        ids = self._encode(texts, "input", truncate, prompt)
        prompt_tokens = len(self._tokenizer.framed(*self._tokenizer.encode([prompt])).ids) - 1 if prompt else 0

        def finish(rows: np.ndarray) -> np.ndarray:
            rows = np.ascontiguousarray(rows[:, : dimensions or self.dimensions])
            # OpenAI's clients take a dot product for the cosine. Only a model made for other measures keeps lengths.
            return normalise(rows) if self._settings.cosine or self._head.normalises else rows

        return self._submit([(each,) for each in ids], partial(self._head, prompt_tokens=prompt_tokens), finish)

    def start_rerank(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> Future[Encoded]:
        if self.kind != "reranker":
            raise RequestError("This model gives embeddings and cannot rerank.", "model")
        [asked] = self._encode([query], "query", truncate, self._settings.default_prompt)
        ids = self._encode(documents, "documents", truncate, taken=len(asked))
        return self._submit([(asked, each) for each in ids], self._head, np.ravel)

    def close(self) -> None:
        atexit.unregister(self.close)
        backend, self._backend = self._backend, None
        self._batcher.close()
        if not isinstance(backend, EncoderProcess):  # a process can be ended in the middle of a batch
            self._batcher.join()
        if backend is not None:
            backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _encode(
        self, texts: str | Sequence[str], param: str, truncate: bool, prompt: str = "", taken: int = 0
    ) -> list[list[int]]:
        """`taken` tokens of each input go to the query."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        if not 1 <= len(texts) <= MOST_TEXTS:
            raise RequestError(f"{param} takes 1 to {MOST_TEXTS:,} texts, not {len(texts):,}.", param)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise RequestError(f"{param}[{index}] must be text, not {type(text).__name__}.", param)
        most = CHARACTERS_A_TOKEN * self.max_tokens
        encoded: list[list[int]] = []
        for start in range(0, len(texts), _TOKENISED_AT_ONCE):
            # Half of a surrogate pair, as JSON allows, becomes a question mark.
            some = [
                (prompt + text[:most]).encode(errors="replace").decode()
                for text in texts[start : start + _TOKENISED_AT_ONCE]
            ]
            for index, ids in enumerate(self._tokenizer.encode(some), start):
                length, unread = len(ids) + taken + self._tokenizer.frame_tokens, len(texts[index]) > most
                if not truncate and (length > self.max_tokens or unread):
                    size = f"{len(texts[index]):,} characters" if unread else f"{length:,} tokens"
                    which = "the query" if param == "query" else f"{param}[{index}]{' with the query' * bool(taken)}"
                    message = f"This model reads at most {self.max_tokens} tokens, but {which} has {size}."
                    raise RequestError(
                        f"{message} Shorten it, or ask for `truncate`.", param, "context_length_exceeded"
                    )
                encoded.append(ids[: self.max_tokens])
        return encoded

    def _submit(
        self,
        inputs: Sequence[tuple[list[int], ...]],
        head: Callable[[np.ndarray], np.ndarray],
        finish: Callable[[np.ndarray], np.ndarray],
    ) -> Future[Encoded]:
        texts = [self._tokenizer.framed(*each) for each in inputs]
        tokens = sum(len(text.ids) for text in texts)
        call = Call(texts, head, lambda rows: Encoded(finish(rows), tokens))
        self._batcher.submit(call)
        return call.future


def _wait(future: Future[Encoded]) -> Encoded:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
