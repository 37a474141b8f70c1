import pytest

from papagan.tokenizer import load_tokenizer
from papagan_training.shards.writer import write_shards
from tests import tiny


@pytest.fixture(scope="session")
def shards(tmp_path_factory, tiny_tokenizer):
    folder = tmp_path_factory.mktemp("shards") / "shards"
    documents = [("words", " ".join(tiny.sentences(3, seed))) for seed in range(400)]
    write_shards(folder, load_tokenizer(tiny_tokenizer), documents, validation=0.05)
    return folder


@pytest.fixture(autouse=True, scope="module")
def no_plots():
    """Drawing the curves takes longer than these runs do. The command's own test draws them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("papagan_training.train.loop.plot_curves", lambda run: None)
        yield
