import pytest

from papagan.engine.scheduler import Scheduler
from papagan.tokenizer import load_tokenizer


@pytest.fixture(scope="session")
def schedule(tiny_tokenizer):
    """Makes a scheduler, with one adapter named `a`, for a fake back end."""
    texts = dict.fromkeys([None, "a"], (load_tokenizer(tiny_tokenizer), frozenset({2})))
    return lambda backend: Scheduler(backend, texts)
