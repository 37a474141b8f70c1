import pytest

from papagan_training.corpus import plan


@pytest.fixture
def small_blocks(monkeypatch):
    """A few documents to a block, so that a small input crosses every boundary that a large one does."""
    monkeypatch.setattr(plan, "SMALLEST_BLOCK", 2**13)
