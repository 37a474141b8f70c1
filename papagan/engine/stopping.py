"""Stop strings in streamed text."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on, holding back only what could still become a stop string.

    A control token has no text. A stop string sees it only by spelling it whole, as `<|im_start|>user` does.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self._controls: list[tuple[int, int]] = []  # where control tokens are spelt in the held text

    def push(self, text: str) -> None:
        if self.matched is not None:
            return
        self._held += text
        found = [(self._held.find(stop), stop) for stop in self._stops if stop in self._held]
        if found:
            # The match that ends first wins, so the result does not depend on how the text was cut into tokens.
            cut, self.matched = min(found, key=lambda match: (match[0] + len(match[1]), match[0]))
            self._held = self._held[: self._outside_controls(cut)]

    def push_control(self, spelling: str) -> None:
        if any(spelling in stop for stop in self._stops):
            self._controls.append((len(self._held), len(self._held) + len(spelling)))
            self.push(spelling)

    def take(self, *, last: bool) -> str:
        """The text that can no longer be part of a stop string."""
        held = self._held
        safe = len(held)
        if self._stops and not last:
            starts = (n for n in range(safe) if any(stop.startswith(held[n:]) for stop in self._stops))
            safe = self._outside_controls(next(starts, safe))
        text, self._held = held[:safe], held[safe:]
        if self._controls:
            for start, end in reversed(self._controls):
                text = text[:start] + text[end:]
            self._controls = [(start - safe, end - safe) for start, end in self._controls if start >= safe]
        return text

    def _outside_controls(self, place: int) -> int:
        return next((start for start, end in self._controls if start < place < end), place)
