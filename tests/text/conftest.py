import pytest

from papagan.formats.assets import read_assets
from tests.text.models import TEMPLATES, write_folder


@pytest.fixture(scope="package")
def assets(tmp_path_factory, tiny_tokenizer):
    """By the name of the template."""
    folder = tmp_path_factory.mktemp("templates")
    found = {name: read_assets(write_folder(folder / name, source)) for name, source in TEMPLATES.items()}
    return found | {"papagan": read_assets(tiny_tokenizer, "papagan")}
