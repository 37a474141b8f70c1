"""The messages between `client.Engine` and its worker."""

from typing import NamedTuple

from papagan.engine.request import EngineInfo, Event, Request, Stats
from papagan.errors import PapaganError


class Submit(NamedTuple):
    requests: dict[int, Request]  # by id


class Cancel(NamedTuple):
    ids: list[int]


class Close(NamedTuple):
    pass


class Loaded(NamedTuple):
    """The worker's first message, unless it fails."""

    info: EngineInfo
    step_tokens: int


class Progress(NamedTuple):
    """Sent after each step that has events, and several times a second for as long as steps finish."""

    events: list[Event]
    stats: Stats | None  # None: as before


class Ended(NamedTuple):
    """The worker's last message."""

    reason: PapaganError


ToWorker = Submit | Cancel | Close
ToClient = Loaded | Progress | Ended
