"""llama.cpp's C library, as llama-cpp-python binds it: opening a file, reading its metadata, hearing its errors."""

import ctypes
import logging
import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, needs_extra

try:
    with needs_extra("gguf"):
        import llama_cpp as llama
except RuntimeError as error:
    raise PapaganError(
        f"llama-cpp-python is installed, but does not load. {error}. "
        "A build for CUDA needs NVIDIA's driver, and in a container the GPU, even to run on the CPU."
    ) from None

log = logging.getLogger(__name__)

_ERROR = 4  # ggml_log_level; the binding's own handler has the levels mixed up
_GPU_KINDS = (1, 2)  # ggml_backend_dev_type: a card, or one that shares main memory
_errors: deque[str] = deque(maxlen=3)


@llama.llama_log_callback
def _hear(level: int, text: bytes, _: Any) -> None:
    message = text.decode(errors="replace").strip()
    log.debug("%s", message)
    if level == _ERROR and message:
        _errors.append(message)


llama.llama_log_set(_hear, None)
llama.llama_backend_init()


def last_errors() -> str:
    """What llama.cpp has complained of since this was last called."""
    text = "; ".join(_errors)
    _errors.clear()
    return text or "no reason given"


def open_model(path: Path, **settings: Any) -> Any:
    """`settings` are fields of `llama_model_params`. The caller frees the model."""
    parameters = llama.llama_model_default_params()
    for name, value in settings.items():
        setattr(parameters, name, value)
    _errors.clear()
    model = llama.llama_model_load_from_file(os.fsencode(path), parameters)
    if not model:
        raise PapaganError(f"llama.cpp cannot load {path}; is it whole? ({last_errors()})")
    return model


def read_string(function: Any, *arguments: Any) -> str:
    """From one of the functions that fill a buffer in the manner of snprintf."""
    buffer = ctypes.create_string_buffer(function(*arguments, None, 0) + 1)
    function(*arguments, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def read_metadata(model: Any) -> dict[str, str]:
    """Every value but the arrays, as text."""
    key, value = llama.llama_model_meta_key_by_index, llama.llama_model_meta_val_str_by_index
    count = llama.llama_model_meta_count(model)
    return {read_string(key, model, index): read_string(value, model, index) for index in range(count)}


@dataclass(frozen=True)
class Device:
    handle: int
    name: str  # ggml's own, such as CUDA0
    description: str

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _ggml("ggml_backend_dev_memory", None, ctypes.c_void_p(self.handle), ctypes.byref(free), ctypes.byref(total))
        return free.value, total.value


def find_devices(kinds: tuple[int, ...] = _GPU_KINDS) -> list[Device]:
    found = []
    for index in range(_ggml("ggml_backend_dev_count", ctypes.c_size_t)):
        handle = _ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(index))
        device = ctypes.c_void_p(handle)
        if _ggml("ggml_backend_dev_type", ctypes.c_int, device) in kinds:
            name, model = (
                _ggml(f"ggml_backend_dev_{part}", ctypes.c_char_p, device).decode() for part in ("name", "description")
            )
            found.append(Device(handle, name, f"{name} ({model})"))
    return found


def is_built_with(backend: str) -> bool:
    """By ggml's name for it, such as CUDA. It need have no device."""
    return bool(_ggml("ggml_backend_reg_by_name", ctypes.c_void_p, backend.encode()))


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    """The binding leaves out ggml's device functions, but its library links to them."""
    function = llama.llama_cpp._lib[name]
    function.restype = result
    return function(*arguments)
