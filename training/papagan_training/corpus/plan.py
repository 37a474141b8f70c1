"""How the input is cut into work.

A *batch* is one large file or a run of small ones. Its rows fall into *blocks* of about equal size, saved one by one.
Both follow from the input alone, so any number of workers gives the same output and can take over another run's blocks.
Workers share a batch by *stripes*: each reads all of it, which is cheap, and cleans every nth block.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from papagan_training.common.digests import digest
from papagan_training.common.readers import Input, describe
from papagan_training.common.readers.streams import file_format, is_compressed
from papagan_training.corpus.language import Language
from papagan_training.corpus.settings import PLACEMENT, CleanSettings

SMALLEST_BLOCK, LARGEST_BLOCK = 2**20, 2**25
MAX_PARTITIONS = 2048
_CHARACTERS_A_BYTE = {"html": 0.3, "parquet": 1.8, "excel": 2.5, "pdf": 0.2}


@dataclass(frozen=True)
class InputFile:
    """`shown` is the name that the output gives. A download holds a hub data set's documents."""

    path: Path
    shown: str
    download: bool = False

    @property
    def characters(self) -> int:
        """A guess, for sharing out work and for the progress bar."""
        ratio = _CHARACTERS_A_BYTE.get(file_format(self.path) or "", 0.9) * (3.4 if is_compressed(self.path) else 1)
        return int(self.path.stat().st_size * ratio)


@dataclass(frozen=True)
class Batch:
    """`key` changes with anything that the batch's blocks depend on."""

    key: str
    files: tuple[InputFile, ...]
    characters: int


@dataclass(frozen=True)
class Stripe:
    batch: Batch
    index: int
    count: int


@dataclass(frozen=True)
class Plan:
    """What every worker is told."""

    settings: CleanSettings
    language: Language
    work: Path
    key: str
    block_size: int
    partitions: int

    @property
    def folder(self) -> Path:
        """Work that depends on all the inputs."""
        return self.work / "runs" / self.key

    @property
    def test_index(self) -> Path:
        return self.folder / "tests"

    def batch_folder(self, batch: Batch) -> Path:
        return self.work / "batches" / batch.key


def rules_key(settings: CleanSettings, language: Language, tests: list[Input]) -> str:
    """Everything but the input that decides what becomes of a single document, this code included."""
    package = Path(__file__).parents[1]
    sources = [package / "common/text.py", *package.glob("common/readers/*.py"), *package.glob("corpus/*.*")]
    code = [sha256(path.read_bytes()).hexdigest() for path in sorted(sources)]
    chosen = settings.model_dump(exclude={"inputs", "similarity", *PLACEMENT})
    return digest([code, chosen, language.model_dump(mode="json"), [describe(test) for test in tests]])


def run_key(rules: str, settings: CleanSettings, inputs: list[Input]) -> str:
    return digest([rules, settings.similarity, [(str(source), describe(source)) for source in inputs]])


def block_size(characters: int) -> int:
    """About a thousand blocks. A power of two, so that adding a file seldom changes it."""
    return min(LARGEST_BLOCK, max(SMALLEST_BLOCK, 2 ** (characters // 1024).bit_length()))


def partition_count(characters: int, size: int) -> int:
    """For `--group-by`: the pieces of a group meet in one of this many partitions."""
    return min(MAX_PARTITIONS, 2 ** (characters // size).bit_length())


def make_batches(files: list[InputFile], plan: Plan, rules: str) -> list[Batch]:
    batches = []
    for group in _runs(files, plan.block_size):
        inputs = [(file.shown, describe(file.path)) for file in group]
        key = digest([rules, plan.block_size, plan.partitions, inputs])
        batches.append(Batch(key, tuple(group), sum(file.characters for file in group)))
    return batches


def _runs(files: list[InputFile], size: int) -> Iterator[list[InputFile]]:
    run: list[InputFile] = []
    total = 0
    for file in files:
        characters = file.characters
        if run and total + characters > size:
            yield run
            run, total = [], 0
        run.append(file)
        total += characters
    yield run


def make_stripes(batches: list[Batch], size: int, workers: int) -> list[Stripe]:
    """Largest first, and none much over half a worker's share unless a batch is already spread over all of them."""
    total = max(1, sum(batch.characters for batch in batches))
    stripes = []
    for batch in batches:
        count = max(1, min(workers, math.ceil(2 * workers * batch.characters / total), -(-batch.characters // size)))
        stripes += [Stripe(batch, index, count) for index in range(count)]
    return sorted(stripes, key=lambda stripe: -stripe.batch.characters / stripe.count)
