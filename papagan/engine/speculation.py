"""Adds drafts to a step: what a constraint forces, what the text suggests, or what a draft model proposes."""

import time

from papagan.engine.backend import FAILED, Backend, DraftModel, Span
from papagan.engine.batch import Work
from papagan.engine.drafts import DraftTuner, Guesses, draft_lengths, least_chance
from papagan.engine.slots import Slots

_HOPELESS = 0.9  # where a guess must be likelier than this, the step is bound by arithmetic and none is looked for
_WORTH_WAITING = 0.5  # the chance of a guess for which running ahead is given up


class Speculation:
    def __init__(self, backend: Backend, slots: Slots) -> None:
        self._cost = backend.limits.cost
        self._slots = slots
        self._model = backend if isinstance(backend, DraftModel) else None
        self._tuner = DraftTuner(self._cost)
        self._timed: tuple[Work, float, bool] | None = None  # the step under way, its start, and if the model drafted

    def pays(self, rows: int) -> bool:
        """Whether any guess could speed up a step of this many tokens."""
        return least_chance(self._cost, rows, rows) <= _HOPELESS

    def promising(self, works: list[Work]) -> bool:
        """Whether all of these jobs are likely to have a draft for their next step."""
        chance = max(_WORTH_WAITING, least_chance(self._cost, len(works), len(works)))
        return all(work.job.stateless and work.job.guess(chance) for work in works)

    def add_drafts(self, works: list[Work], rows: int, room: int) -> None:
        """The step has `rows` tokens, and `room` for more."""
        self._timed = None
        if not self.pays(rows):
            return
        chance = least_chance(self._cost, rows, rows)
        sampling = [work for work in works if work.reaches_end and work.job.generates]
        guesses = [work.job.guess(chance) for work in sampling]
        lengths = draft_lengths(guesses, self._cost, rows, room) if any(guesses) else [0] * len(guesses)
        for work, each, length in zip(sampling, guesses, lengths, strict=True):
            if length and self._slots.reserve(work.slot, work.end + length):
                work.draft = [token for token, _ in each[:length]]
        # A draft model reads its weights for each token of each sequence, so it serves only one that runs alone.
        if self._model is not None and rows == 1 and sampling and sampling[0].job.matcher is None:
            drafted = self._ask_model(self._model, sampling[0], guesses[0][: lengths[0]], room)
            self._timed = sampling[0], time.perf_counter(), drafted

    def finished(self) -> None:
        """Call when the step's tokens have been taken."""
        if self._timed is not None:
            work, started, drafted = self._timed
            accepted = len(work.job.tokens) - work.end - 1
            if work.job.finish is None and accepted >= 0:
                self._tuner.stepped(1 + len(work.draft), time.perf_counter() - started, accepted if drafted else None)
            self._timed = None

    def _ask_model(self, model: DraftModel, work: Work, rival: Guesses, room: int) -> bool:
        job = work.job
        length = min(self._tuner.length(rival), room, job.last_length - work.end - 1)
        if length < 1 or not self._slots.reserve(work.slot, work.end + length):
            return False
        started = time.perf_counter()
        # Penalties stay as they are for the first token: only the step that checks the draft must be exact.
        picks = [job.pick(0, work.start + offset) for offset in range(length)]
        for pick in picks:
            pick.logprobs = None
        draft = model.draft(Span(work.slot.number, work.start, job.tokens[-1:], job.adapter), picks)
        draft = draft[: draft.index(FAILED)] if FAILED in draft else draft
        if draft:
            self._tuner.drafted(len(draft), time.perf_counter() - started)
            work.draft = draft
        return bool(draft)
