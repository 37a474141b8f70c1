"""`clean_corpus`: the passes in order. Each saves its work under a key, and skips what is already there."""

import logging
import shutil
import uuid
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import read_json, write_aside
from papagan_training.common.readers import HubDataset, Input, expand_inputs
from papagan_training.common.readers.streams import codec
from papagan_training.corpus import duplicates, finish, first_pass, report
from papagan_training.corpus.blocks import block_counts, block_signatures, finished_blocks
from papagan_training.corpus.contamination import build_index, read_items
from papagan_training.corpus.downloads import download
from papagan_training.corpus.executors import Runner, Task
from papagan_training.corpus.fields import Fields
from papagan_training.corpus.language import load_language
from papagan_training.corpus.masks import Masker
from papagan_training.corpus.output import PARTS, Output, open_output
from papagan_training.corpus.plan import (
    Batch,
    InputFile,
    Plan,
    block_size,
    make_batches,
    make_stripes,
    partition_count,
    rules_key,
    run_key,
)
from papagan_training.corpus.progress import progress
from papagan_training.corpus.repair import Repairer
from papagan_training.corpus.settings import PLACEMENT, CleanSettings
from papagan_training.corpus.stats import KEPT, Stats

logger = logging.getLogger(__name__)
# Starting worker processes takes as long as cleaning this many characters.
WORTH_PROCESSES = 2**22


def clean_corpus(settings: CleanSettings, out: Path) -> dict[str, Any]:
    """Clean `settings.inputs` into `out`, and return the figures of `out/report.json`."""
    language = load_language(settings.lang)
    codec(settings.encoding)
    inputs = expand_inputs(settings.inputs, out=out)
    tests = expand_inputs(settings.decontaminate, out=out) if settings.decontaminate else []
    rules = rules_key(settings, language, tests)
    key = run_key(rules, settings, inputs)
    with open_output(out) as output:
        figures = output.finished_report(key)
        if figures:
            logger.info("%s is up to date.", out)
        else:
            # Downloads in it are not masked yet.
            output.work.mkdir(mode=0o700, exist_ok=True)
            with ExitStack() as stack:
                runner = Runner(settings, output.work, stack)
                files = [file for source in inputs for file in _files(source, settings, output.work)]
                characters = sum(file.characters for file in files)
                size = block_size(characters)
                partitions = partition_count(characters, size) if settings.group_by else 0
                plan = Plan(settings, language, output.work, key, size, partitions)
                run = _Run(plan, make_batches(files, plan, rules), runner)
                run.forget_other_work()
                run.index_tests(tests)
                blocks = run.repair_and_filter()
                if run_key(rules, settings, inputs) != key:
                    raise PapaganError("An input changed while it was being read. Run the command again.")
                figures = run.finish(blocks, output)
        shutil.rmtree(output.work, ignore_errors=True)
    return figures


def _files(source: Input, settings: CleanSettings, work: Path) -> list[InputFile]:
    if not isinstance(source, HubDataset):
        return [InputFile(source.absolute(), str(source))]
    read: Counter[str] = Counter()
    with progress(f"Reading {source.name}", source.size, read.total):
        return download(source, settings, work, lambda characters: read.update(characters=characters))


class _Run:
    def __init__(self, plan: Plan, batches: list[Batch], runner: Runner) -> None:
        self.plan, self.batches, self.runner = plan, batches, runner
        self.characters = sum(batch.characters for batch in batches)
        self.parallel = self.characters > WORTH_PROCESSES

    def forget_other_work(self) -> None:
        current = {self.plan.folder, *map(self.plan.batch_folder, self.batches)}
        for folder in [*self.plan.work.glob("runs/*"), *self.plan.work.glob("batches/*")]:
            if folder not in current:
                # Renamed first, so that a half-deleted folder is never taken for finished work.
                shutil.rmtree(folder.rename(folder.with_name(uuid.uuid4().hex)), ignore_errors=True)

    def index_tests(self, tests: list[Input]) -> None:
        if tests and not self.plan.test_index.exists():
            mask, repair = Masker(self.plan.language), Repairer(self.plan.language)
            with write_aside(self.plan.test_index) as draft:
                build_index(tests, self.plan.settings.encoding, lambda text: mask(repair(text)), draft)

    def repair_and_filter(self) -> list[Path]:
        plan = self.plan
        saved = len(self._blocks())
        if saved:
            logger.info("Going on from %d finished blocks.", saved)
        with progress("Filtering", self.characters // plan.block_size + 1, lambda: len(self._blocks())):
            self.runner.run(
                partial(first_pass.clean_stripes, plan),
                make_stripes(self.batches, plan.block_size, self.runner.workers if self.parallel else 1),
                lambda stripe: first_pass.stripe_marker(plan, stripe).exists(),
                self.parallel,
            )
        blocks = self._blocks()
        if not plan.settings.group_by:
            return blocks
        if not any(block_counts(block)["grouped"] for block in blocks):
            raise PapaganError(f"--group-by {plan.settings.group_by}: no row of the input has that field.")
        groups = [first_pass.group_block(plan, partition) for partition in range(plan.partitions)]
        self._pass("Joining groups", partial(first_pass.clean_groups, plan, blocks), dict(enumerate(groups)))
        return blocks + groups

    def finish(self, blocks: list[Path], output: Output) -> dict[str, Any]:
        plan = self.plan
        counts = [block_counts(block) for block in blocks]
        *firsts, documents = accumulate((count["records"] for count in counts), initial=0)
        if "duplicates" not in plan.settings.skip and not finish.verdicts_file(plan).exists():
            self._find_duplicates(blocks, firsts, documents)
        results = [finish.output_block(plan, index) for index in range(len(blocks))]
        units = zip(range(len(blocks)), blocks, firsts, strict=True)
        self._pass("Writing", partial(finish.write_outputs, plan), dict(zip(units, results, strict=True)))

        stats, files = Stats(), []
        for index, (result, count) in enumerate(zip(results, counts, strict=True)):
            part = Stats(**read_json(result / "stats.json"))
            stats.absorb(part)
            kept = part.total("documents")[KEPT]
            sizes = zip(PARTS, (kept, count["records"] - kept), strict=True)
            files += [(result / f"{name}.jsonl.gz", name, index) for name, rows in sizes if rows]
        if not stats.sources:
            first = stats.broken_rows[0]
            raise PapaganError(f"No document could be read. {first['file']}: {first['reason']}.")
        unknown = plan.settings.lengths.keys() - stats.sources.keys()
        if unknown:
            logger.warning("--length names %s, but the sources are %s.", sorted(unknown), sorted(stats.sources)[:50])
        settings = Fields(plan.language).mask(plan.settings.model_dump(exclude=PLACEMENT))
        tests = read_items(plan.test_index) if plan.settings.decontaminate else None
        figures = report.figures(stats, sum(counts, Counter()), settings, tests)
        output.publish(plan.key, files, figures, report.render(figures))
        return figures

    def _find_duplicates(self, blocks: list[Path], firsts: list[int], documents: int) -> None:
        plan = self.plan
        if not finish.signatures_folder(plan).exists():
            with write_aside(finish.signatures_folder(plan)) as draft:
                duplicates.gather(zip(map(block_signatures, blocks), firsts, strict=True), draft)
        pairs = [finish.pairs_file(plan, column) for column in range(duplicates.KEY_COLUMNS)]
        self._pass("Finding duplicates", partial(finish.compare_columns, plan), dict(enumerate(pairs)))
        with write_aside(finish.verdicts_file(plan)) as draft:
            duplicates.merge_pairs(pairs, documents, draft)

    def _pass(self, label: str, task: Task, results: dict[Any, Path]) -> None:
        """Run a task over units that each make one file or folder."""
        with progress(label, len(results), lambda: sum(result.exists() for result in results.values())):
            self.runner.run(task, list(results), lambda unit: results[unit].exists(), self.parallel)

    def _blocks(self) -> list[Path]:
        return [block for batch in self.batches for block in finished_blocks(self.plan.batch_folder(batch))]
