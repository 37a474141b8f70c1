"""The cure that is named when llama.cpp cannot have the GPU."""

import subprocess
import sys

import pytest

pytest.importorskip("llama_cpp", reason="needs the gguf extra")

from papagan.backends import llamacpp
from papagan.errors import PapaganError
from papagan.libllama import Device, is_built_with


@pytest.mark.parametrize(
    ("gpus", "built", "cure"),
    [
        ([], False, "PAPAGAN_BUILD_GGUF=1"),
        ([], True, "the driver or the card is missing"),
        ([Device(1, "CUDA0", "CUDA0 (T4)")], True, "It sees CUDA0 (T4)."),
    ],
)
def test_a_new_build_is_advised_only_where_it_would_help(monkeypatch, gpus, built, cure):
    monkeypatch.setattr(llamacpp, "find_devices", lambda: gpus)
    monkeypatch.setattr(llamacpp, "is_built_with", lambda _: built)
    with pytest.raises(PapaganError) as raised:
        llamacpp.pick_gpu("cuda:1")
    assert cure in str(raised.value) and ("CMAKE_ARGS" in str(raised.value)) != built


def test_the_library_tells_what_it_is_built_with():
    assert is_built_with("CPU") and not is_built_with("Abacus")


def test_a_build_whose_driver_is_missing_gives_an_error_with_the_cure(tmp_path, tiny_gguf):
    # The binding raises this when its library needs one that is not there. `-m` finds the stand-in first.
    (tmp_path / "llama_cpp.py").write_text("raise RuntimeError('libcuda.so.1: cannot open shared object file')")
    command = [sys.executable, "-m", "papagan", "doctor", tiny_gguf, "--backend=llamacpp", "--device=cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "libcuda.so.1" in done.stdout and "NVIDIA's driver" in done.stdout
