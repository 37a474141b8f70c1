"""Which back end runs a model. Asking imports neither torch nor llama.cpp unless the machine shows a GPU."""

from importlib.util import find_spec
from pathlib import Path

from papagan.errors import PapaganError
from papagan.options import Options, parse_device

_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's driver, WSL's and AMD's


def choose_backend(path: Path, options: Options) -> str:
    """`native`, `torch` or `llamacpp`."""
    general = "torch" if path.is_dir() else "llamacpp"
    device, _ = parse_device(options.device)
    on_gpu = device not in ("auto", "cpu")
    if general == "llamacpp" and (options.dtype != "auto" or options.quantize):
        option = "--quantize" if options.quantize else "--dtype"
        raise PapaganError(f"A GGUF runs in the type that it was written in. Leave {option} out.")
    if options.quantize and options.dtype != "auto":
        raise PapaganError("--quantize and --dtype both choose the type of the weights. Give one.")
    if options.backend == "native":
        if on_gpu:
            raise PapaganError(f"--backend native runs on the CPU, not on {options.device}. Leave one of them out.")
        reason = _why_not_native(path)
        if reason:
            raise PapaganError(f"--backend native cannot run {path}: {reason}. Leave --backend out.")
        return "native"
    if options.backend not in ("auto", general):
        wanted = "a model folder" if options.backend == "torch" else "a GGUF file"
        raise PapaganError(f"--backend {options.backend} runs {wanted}, which {path} is not.")
    if options.backend == general or on_gpu or (device == "auto" and _finds_gpu(general)):
        return general
    from papagan.backends.native.target import find_target

    # With plain vectors the others are faster, but only ours quantises on a CPU.
    fast = find_target().instructions.features or options.quantize
    return "native" if fast and not _why_not_native(path) else general


def _why_not_native(path: Path) -> str | None:
    if path.is_dir():
        return None
    from papagan.backends.native.kernels.layouts import LAYOUTS
    from papagan.formats.gguf.read_model import OtherModel, read_model

    try:
        read_model(path, LAYOUTS)
    except OtherModel as error:
        return str(error)
    return None


def _finds_gpu(backend: str) -> bool:
    if not any(Path(name).exists() for name in _GPU_FILES):
        return False
    if backend == "torch":
        from papagan.devices import pick_device

        return pick_device().type != "cpu"
    if find_spec("llama_cpp") is None:
        return False
    from papagan.libllama import find_devices

    return bool(find_devices())
