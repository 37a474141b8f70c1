"""Hands `Pick`s to the compiled sampler, and takes its results back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native import records
from papagan.backends.native.graph import Rows
from papagan.backends.native.library import open_library
from papagan.backends.native.threads import Program, Threads
from papagan.engine.backend import Amounts, Pick, Picked
from papagan.engine.request import MAX_TOP_LOGPROBS


def sampler_scratch_bytes(vocabulary: int) -> int:
    """Three rows of logits and a row of ranks."""
    return 20 * (vocabulary + 128)


class Sampler:
    """The arguments and results of the `sample` operation, for up to `rows.most` picks."""

    def __init__(self, rows: Rows, vocabulary: int) -> None:
        self.rows, self._vocabulary = rows, vocabulary
        self._picks = np.zeros(rows.most, records.PICK)
        self._results = Picked(
            np.zeros(rows.most, np.int32),
            np.zeros(rows.most, np.float32),
            np.zeros((rows.most, MAX_TOP_LOGPROBS), np.int32),
            np.zeros((rows.most, MAX_TOP_LOGPROBS), np.float32),
        )
        self._held: list[NDArray[Any]] = []

    def add_to(self, program: Program, **source: Any) -> NDArray[Any]:
        """`source` is the fields that say where the logits lie."""
        fields = {"vocabulary": self._vocabulary, "picks": self._picks, "top_stride": MAX_TOP_LOGPROBS}
        arguments = program.records(records.SAMPLE, fields | self._results._asdict() | source)
        program.add("sampling.sample", arguments, count=self.rows.record)
        return arguments

    def ask(self, picks: Sequence[Pick]) -> None:
        self._held.clear()
        self.rows.set(len(picks))
        for index, pick in enumerate(picks):
            self._picks[index] = (
                -1 if pick.logprobs is None else pick.logprobs,
                -1 if pick.given is None else pick.given,
                *self._amounts(pick.bias),
                0 if pick.repeated is None else len(pick.repeated),
                self._address(pick.repeated, np.int32),
                *self._amounts(pick.penalties),
                self._address(pick.allowed, np.uint32),
                0 if pick.allowed is None else len(pick.allowed),
                pick.top_k,
                int(pick.draw * 2**53),
                pick.repetition_penalty,
                pick.temperature,
                pick.top_p,
                pick.min_p,
            )

    def answer(self, picks: Sequence[Pick]) -> Picked:
        count, width = len(picks), min(self._vocabulary, max([pick.logprobs or 0 for pick in picks], default=0))
        tokens, logprobs, top_tokens, top_logprobs = self._results
        tops = top_tokens[:count, :width].copy(), top_logprobs[:count, :width].copy()
        return Picked(tokens[:count].copy(), logprobs[:count].copy(), *tops)

    def _amounts(self, amounts: Amounts | None) -> tuple[int, int, int]:
        if amounts is None:
            return 0, 0, 0
        return len(amounts.tokens), self._address(amounts.tokens, np.int32), self._address(amounts.values, np.float32)

    def _address(self, array: NDArray[Any] | None, dtype: type) -> int:
        if array is None:
            return 0
        self._held.append(np.ascontiguousarray(array, dtype))
        return self._held[-1].ctypes.data


class ArraySampler:
    """The same sampler, for logits that another back end left in main memory."""

    def __init__(self, most_picks: int, vocabulary: int) -> None:
        library = open_library()
        library.prepare("sampling", "pool")
        self._threads = Threads(library, 1, sampler_scratch_bytes(vocabulary))
        self._sampler, self._program = Sampler(Rows(most_picks), vocabulary), Program(library)
        self._arguments = self._sampler.add_to(self._program)

    def sample(self, logits: NDArray[np.float32], picks: Sequence[Pick]) -> Picked:
        """`logits` has a row for each pick. It is left unchanged."""
        logits = np.ascontiguousarray(logits, np.float32)
        self._arguments["logits"], self._arguments["row_stride"] = logits.ctypes.data, logits.strides[0]
        self._sampler.ask(picks)
        self._threads.run(self._program)
        return self._sampler.answer(picks)
