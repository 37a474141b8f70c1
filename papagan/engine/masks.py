"""The tokens that a constraint allows next, computed on threads beside the model's steps.

llguidance releases the interpreter while it works. A grammar that turns out slow moves to a thread that only slow
ones use, and fails once it has spent its budget, so it holds up no request but its own.
"""

import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from papagan.engine.constraint import Constraint
from papagan.engine.drafts import LONGEST_DRAFT, Guesses
from papagan.engine.grammar import LIMITS, NAMES, cannot_enforce, grammar_text, grammar_vocabulary
from papagan.errors import RequestError
from papagan.tokenizer import Tokenizer

# In seconds of a thread's own processor time, which a busy machine does not stretch.
_SLOW_MASK = 0.01
_LOOK_AHEAD = 0.0015
BUDGET = 5.0  # for all the choices of a request together
_BUDGET_PER_TOKEN = 0.005

_LONGEST_TOKEN = 32  # bytes
# llguidance cannot take tokens back in a Lark grammar that has these. A false match only costs speed.
_NO_ROLLBACK = re.compile(r"\b(stop|max_tokens)\s*=")


Mask = NDArray[np.uint32]


class Outlook(NamedTuple):
    masks: list[Mask]  # the next token's, then the one after each guess; none once the text is whole
    guesses: Guesses


class MaskThreads:
    def __init__(self) -> None:
        self.compiling = ThreadPoolExecutor(2, "papagan-grammar")
        self.fast = ThreadPoolExecutor(2, "papagan-mask")
        self.slow = ThreadPoolExecutor(1, "papagan-slow-mask")
        self.changed = threading.Event()

    def wait(self, matchers: Sequence["Matcher"], seconds: float) -> None:
        """Until all are ready, or for this long."""
        deadline = time.monotonic() + seconds
        while True:
            self.changed.clear()
            if all(matcher.ready for matcher in matchers) or not self.changed.wait(deadline - time.monotonic()):
                return

    def close(self) -> None:
        for pool in (self.compiling, self.fast, self.slow):
            pool.shutdown(wait=False, cancel_futures=True)


class Grammar:
    """A constraint, compiled once for all the choices of a request."""

    def __init__(
        self, constraint: Constraint, tokenizer: Tokenizer, end_ids: frozenset[int], threads: MaskThreads
    ) -> None:
        self.threads = threads
        self.start: tuple[LLMatcher, Outlook] | None = None
        self.error: Exception | None = None
        self.slow = False
        self.users = 0  # matchers that are open
        self._constraint, self._tokenizer, self._end_ids = constraint, tokenizer, end_ids
        self._budget = BUDGET
        self._rolls_back = _NO_ROLLBACK.search(constraint.text) is None

    def compile(self) -> None:
        try:
            if self.users:
                vocabulary = grammar_vocabulary(self._tokenizer, self._end_ids)
                matcher = LLMatcher(vocabulary, grammar_text(self._constraint), log_level=0, limits=LIMITS)
                if matcher.is_error():
                    raise cannot_enforce(self._constraint, matcher.get_error())
                self.start = matcher, self.outlook(matcher, [], [])
        except Exception as error:
            self.error = error
        self.threads.changed.set()

    def outlook(self, matcher: LLMatcher, tokens: list[int], suggested: Guesses | None) -> Outlook:
        """Take `tokens`, then look ahead along what is forced or `suggested`. With None, do not look ahead."""
        started = time.thread_time()
        suggested = suggested if self._rolls_back else None
        matcher.consume_tokens(tokens)
        masks: list[Mask] = []
        guesses: Guesses = []
        while not matcher.is_stopped():
            mask, forced = self._mask(matcher)
            masks.append(mask)
            if suggested is None or len(guesses) == LONGEST_DRAFT or time.thread_time() - started > _LOOK_AHEAD:
                break
            token, chance = suggested[len(guesses)] if len(guesses) < len(suggested) else (None, 0.0)
            if forced is not None:
                suggested = suggested if token == forced else []
                token, chance = forced, guesses[-1][1] if guesses else 1.0
            if token is None or not int(mask[token // 32]) >> token % 32 & 1:
                break
            matcher.consume_token(token)
            guesses.append((token, chance))
        if guesses:
            matcher.rollback(len(guesses))
        name = NAMES[self._constraint.kind]
        if matcher.is_error():
            raise RequestError(f"The {name} could not be followed: {matcher.get_error()[:500]}", "constraint")
        spent = time.thread_time() - started
        self.slow = spent > _SLOW_MASK
        self._budget += _BUDGET_PER_TOKEN * len(tokens) - spent
        if self._budget < 0:
            raise RequestError(f"The {name} takes too long to follow. Simplify it.", "constraint")
        return Outlook(masks, guesses[: max(0, len(masks) - 1)])

    def _mask(self, matcher: LLMatcher) -> tuple[Mask, int | None]:
        """With the token, if only one is left: a fixed word keeps its longest token alone, so it takes few steps."""
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint32).copy()
        tokens, token_bytes = _few_tokens(mask), self._tokenizer.token_bytes
        if not tokens or not all(token_bytes[token] for token in tokens):
            return mask, None
        # Among equals the highest id wins: a byte's fallback token comes before the piece that spells it.
        longest = max(reversed(tokens), key=lambda token: len(token_bytes[token]))
        text = token_bytes[longest]
        if not all(text.startswith(token_bytes[token]) for token in tokens):
            return mask, None
        # Signs are left to the model: it may cut `"}}` after the quote, and is misled if it is made to cut elsewhere.
        is_word = text.decode(errors="replace").strip().isalnum()
        if len(tokens) > 1 and not (is_word and self._rolls_back and self._is_fixed(matcher, text)):
            return mask, None
        mask[:] = 0
        mask[longest // 32] = 1 << longest % 32
        return mask, longest

    def _is_fixed(self, matcher: LLMatcher, text: bytes) -> bool:
        """Whether nothing branches off inside `text`. Before a number, " " and " -" may be all that is allowed."""
        token_bytes, byte_tokens = self._tokenizer.token_bytes, _byte_tokens(self._tokenizer)
        taken, fixed = 0, True
        while fixed and taken + 1 < len(text):
            if text[taken] not in byte_tokens:
                fixed = False
                break
            matcher.consume_token(byte_tokens[text[taken]])
            taken += 1
            following = _few_tokens(np.frombuffer(matcher.compute_bitmask(), np.uint32))
            fixed = {token_bytes[token][:1] for token in following} == {text[taken : taken + 1]}
        if taken:
            matcher.rollback(taken)
        return fixed


def _few_tokens(mask: Mask) -> list[int]:
    """The allowed tokens, or none if they are too many to be the beginnings of one text."""
    words = mask.nonzero()[0]
    if len(words) > _LONGEST_TOKEN:
        return []
    tokens = []
    for word, bits in zip(words.tolist(), mask[words].tolist(), strict=True):
        tokens += [32 * word + bit for bit in range(bits.bit_length()) if bits >> bit & 1]
    return tokens


@lru_cache(maxsize=16)
def _byte_tokens(tokenizer: Tokenizer) -> dict[int, int]:
    return {data[0]: token for token, data in enumerate(tokenizer.token_bytes) if len(data) == 1}


class Matcher:
    """Where one sequence stands in its grammar."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._matcher: LLMatcher | None = None  # copied only when the sequence has begun
        self._outlook: Outlook | None = None
        self._working = False
        self._closed = False
        grammar.users += 1
        if grammar.users == 1:
            grammar.threads.compiling.submit(grammar.compile)

    @property
    def ready(self) -> bool:
        return self.grammar.error is not None or (self.grammar.start is not None and not self._working)

    @property
    def outlook(self) -> Outlook:
        """Once ready."""
        assert self.grammar.start is not None
        return self.grammar.start[1] if self._outlook is None else self._outlook

    def advance(self, tokens: list[int], suggested: Guesses | None) -> None:
        self._working = True
        self.grammar.threads.fast.submit(self._advance, tokens, suggested, False)

    def close(self) -> None:
        """Work that has not begun is dropped."""
        self._closed = True
        self.grammar.users -= 1

    def _advance(self, tokens: list[int], suggested: Guesses | None, on_slow_thread: bool) -> None:
        grammar = self.grammar
        if self._closed or grammar.error is not None or grammar.start is None:
            return
        if grammar.slow and not on_slow_thread:
            grammar.threads.slow.submit(self._advance, tokens, suggested, True)
            return
        try:
            self._matcher = self._matcher or grammar.start[0].deep_copy()
            self._outlook = grammar.outlook(self._matcher, tokens, suggested)
        except Exception as error:
            grammar.error = error
        self._working = False
        grammar.threads.changed.set()
