"""For the Makefile: fails if the named model needs llama.cpp."""

import sys
from contextlib import suppress

from papagan.backends.choice import choose_backend
from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError
from papagan.options import Options

with suppress(PapaganError):  # `papagan serve` will report it
    sys.exit(choose_backend(locate(sys.argv[1]), Options()) == "llamacpp")
