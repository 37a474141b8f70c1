"""What the Responses API remembers for one key: in memory only, and within a bound."""

import threading
from collections import OrderedDict
from typing import Any

from pydantic_core import from_json, to_json

from papagan_server import limits

_ENTRY_BYTES = 384  # what an entry costs beside its value


class Store:
    """JSON values by kind and id. The least recently used go first. Thread-safe."""

    def __init__(self) -> None:
        self._values: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def put(self, kind: str, id: str, value: Any) -> None:
        """A value that no request could have carried is not kept."""
        name, data = (kind, id), to_json(value)
        if len(data) > limits.BODY_BYTES:
            return
        with self._lock:
            self._remove(name)
            self._values[name] = data
            self._size += len(data) + _ENTRY_BYTES
            while self._size > limits.STORED_BYTES:
                self._remove(next(iter(self._values)))

    def get(self, kind: str, id: str) -> Any:
        """None if there is none."""
        name = (kind, id)
        with self._lock:
            if name not in self._values:
                return None
            self._values.move_to_end(name)
            data = self._values[name]
        return from_json(data)

    def delete(self, kind: str, id: str) -> None:
        with self._lock:
            self._remove((kind, id))

    def _remove(self, name: tuple[str, str]) -> None:
        if name in self._values:
            self._size -= len(self._values.pop(name)) + _ENTRY_BYTES
