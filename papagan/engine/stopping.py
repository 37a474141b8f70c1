"""Stop strings in streamed text."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on, holding back only what could still become a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped = False
        self._stops = [stop for stop in stops if stop]
        self._held = ""

    def push(self, text: str) -> str:
        if not self._stops or self.stopped:
            return "" if self.stopped else text
        text = self._held + text
        # The match that ends first wins, so the result does not depend on how the text was cut into tokens.
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)[1]]
        safe = next((i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops)), len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        return self._held
