import pytest

from papagan.engine.scheduler import Scheduler
from papagan.tokenizer import load_tokenizer


@pytest.fixture(scope="session")
def schedule(tiny_tokenizer):
    """Makes a scheduler, with one adapter named `a`, for a fake back end."""
    tokenizer = load_tokenizer(tiny_tokenizer)
    return lambda backend: Scheduler(backend, tokenizer, frozenset({2}), ["a"])
