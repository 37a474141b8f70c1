"""What an encoder's back end does, the choice of one, and running one in a process of its own."""

from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from papagan.backends.choice import choose_backend
from papagan.errors import EngineStopped, PapaganError
from papagan.formats.encoder.arrays import read_encoder_arrays
from papagan.model.encoder_config import EncoderConfig
from papagan.options import Options
from papagan.processes import start_child


class EncoderBackend(Protocol):
    name: str
    weight_bytes: int
    batch_tokens: int  # beyond which a larger batch is no faster

    def hidden_states(
        self, ids: np.ndarray, type_ids: np.ndarray, positions: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """Float32 [tokens, width] for texts of these `lengths`, packed end to end. All four are int32."""

    def close(self) -> None: ...


def open_encoder(folder: Path, config: EncoderConfig, options: Options) -> EncoderBackend:
    arrays = read_encoder_arrays(folder, config)
    if choose_backend(folder, options) == "native":
        from papagan.backends.native.encoder import NativeEncoder

        return NativeEncoder(config, arrays, options)
    from papagan.backends.torch.encoder import TorchEncoder

    return TorchEncoder(config, arrays, options)


class EncoderProcess:
    """A back end in a child process, which keeps its imports, its threads and its crashes away from the caller."""

    def __init__(self, folder: Path, config: EncoderConfig, options: Options) -> None:
        self._process, self._connection = start_child(_serve, folder, config, options)
        try:
            self.name, self.weight_bytes, self.batch_tokens = self._receive()
        except BaseException:
            self.close()
            raise

    def hidden_states(
        self, ids: np.ndarray, type_ids: np.ndarray, positions: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        with suppress(OSError):  # receiving says why
            self._connection.send((ids, type_ids, positions, lengths))
        return self._receive()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise EngineStopped("The encoder's process ended; it may have run out of memory.") from None
        if isinstance(answer, PapaganError):
            raise answer
        return answer


def _serve(connection: Connection, folder: Path, config: EncoderConfig, options: Options) -> None:
    with connection, suppress(EOFError, ConnectionError):
        try:
            backend = open_encoder(folder, config, options)
        except (PapaganError, OSError) as error:
            return connection.send(PapaganError(str(error)))
        connection.send((backend.name, backend.weight_bytes, backend.batch_tokens))
        while True:
            connection.send(backend.hidden_states(*connection.recv()))
