import itertools
import os
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Test models are tiny: more threads only fight the other test workers for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is first imported

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"


@pytest.fixture(autouse=True)
def repeatable_draws(monkeypatch):
    """Requests with no seed still differ from each other, but not from run to run. A child process is not reached."""
    seeds = itertools.count()
    generators = SimpleNamespace(Random=lambda seed: random.Random(next(seeds) if seed is None else seed))
    monkeypatch.setattr("papagan.engine.job.random", generators)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_tokenizer(tmp_path_factory):
    from tests import tiny

    return tiny.write_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tiny_tokenizer):
    """The folder of a random Llama-style chat model with Papağan's template and a context of 256."""
    from tests import tiny

    return tiny.write_model(tmp_path_factory.mktemp("models") / "tiny", tiny_tokenizer)


@pytest.fixture(scope="session")
def tiny_neox(tmp_path_factory, tiny_tokenizer):
    """The folder of a random GPT-NeoX base model."""
    from tests import tiny

    return tiny.write_model(tmp_path_factory.mktemp("models") / "neox", tiny_tokenizer, tiny.NEOX, chat=False)


@pytest.fixture(scope="session")
def tiny_gguf(tiny_model, tmp_path_factory):
    pytest.importorskip("llama_cpp", reason="needs the gguf extra")
    from papagan.formats.gguf.writer import write_gguf

    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    write_gguf(tiny_model, path, "F32")
    return path


def _from_hub(name):
    from papagan.checkpoint.locate import locate
    from papagan.errors import PapaganError

    try:
        return locate(name)
    except PapaganError as error:
        pytest.skip(f"needs {name} from the hub: {error}")


@pytest.fixture(scope="session")
def smollm():
    return _from_hub(SMOLLM)


@pytest.fixture(scope="session")
def pythia():
    return _from_hub(PYTHIA)
