"""As much of a conversation as fits the context."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

from papagan.text.messages import Message


def fit_history(
    messages: Sequence[Message], encode: Callable[[list[Message]], list[int]], context: int, max_tokens: int | None
) -> tuple[list[Message], list[int]]:
    """Drop as few of the oldest turns as leave room to answer; return what is kept, and its prompt.

    System text and the last turn always stay, even if they do not fit.
    """
    budget = context - (context // 4 if max_tokens is None else min(max_tokens, context // 2))
    spoken = [n for n, message in enumerate(messages) if message.role != "system"]
    questions = [
        n for before, n in pairwise(spoken) if (messages[before].role, messages[n].role) == ("assistant", "user")
    ]
    starts = [*reversed(questions), 0]  # of the turns, newest first

    def kept(older: int) -> list[Message]:
        return [message for n, message in enumerate(messages) if n >= starts[older] or message.role == "system"]

    @cache
    def prompt(older: int) -> list[int]:
        return encode(kept(older))

    def too_long(older: int) -> bool:
        return len(prompt(older)) > budget

    everything = len(starts) - 1
    # A token has a few characters, and a turn adds a few tokens, so a short history very likely fits.
    if sum(len(message.content) + 8 for message in messages) < 4 * context and not too_long(everything):
        return kept(everything), prompt(everything)
    # Doubling from the newest turn keeps the work near the context's size, however long the history is.
    bound = 1
    while bound < len(starts) and not too_long(bound):
        bound *= 2
    older = max(0, bisect_left(range(len(starts)), True, bound // 2, min(bound, len(starts)), key=too_long) - 1)
    return kept(older), prompt(older)
