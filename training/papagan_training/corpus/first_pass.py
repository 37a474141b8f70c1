"""The first pass: everything that can be decided about a document without seeing the others."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from papagan.files import write_json
from papagan_training.common.readers import BrokenRow, Document
from papagan_training.corpus.blocks import BlockWriter, write_block
from papagan_training.corpus.contamination import Index
from papagan_training.corpus.document import Doc
from papagan_training.corpus.downloads import read_input
from papagan_training.corpus.duplicates import signature
from papagan_training.corpus.fields import Fields
from papagan_training.corpus.filters import build_filters
from papagan_training.corpus.groups import Pieces, group_key, joined
from papagan_training.corpus.masks import Masker
from papagan_training.corpus.plan import Batch, Plan, Stripe
from papagan_training.corpus.repair import Repairer, split
from papagan_training.corpus.report import MAX_FIELDS

# A row's fixed cost, in characters of text.
_ROW_COST = 200
Item = tuple[int, str, Document | BrokenRow]


def stripe_marker(plan: Plan, stripe: Stripe) -> Path:
    return plan.batch_folder(stripe.batch) / f"stripe-{stripe.index}-of-{stripe.count}.json"


def group_block(plan: Plan, partition: int) -> Path:
    return plan.folder / "groups" / f"{partition:06}"


def clean_stripes(plan: Plan, stripes: list[Stripe]) -> Iterator[None]:
    """Like every task, this yields after each piece of work that it saves."""
    cleaner = BlockCleaner(plan)
    for stripe in stripes:
        for number, items in groupby(_numbered(plan, stripe.batch), key=lambda item: item[0]):
            target = plan.batch_folder(stripe.batch) / f"{number:06}"
            if number % stripe.count == stripe.index and not target.exists():
                with write_block(target) as block:
                    cleaner.filter(cleaner.repair(items, block), block)
                yield
        write_json(stripe_marker(plan, stripe), {})


def clean_groups(plan: Plan, blocks: list[Path], partitions: list[int]) -> Iterator[None]:
    cleaner = BlockCleaner(plan)
    for partition in partitions:
        with write_block(group_block(plan, partition)) as block:
            cleaner.filter(cleaner.mask_groups(joined(blocks, partition), block), block)
        yield


def _numbered(plan: Plan, batch: Batch) -> Iterator[Item]:
    """The batch's rows, each with the number of its block and the name of its file."""
    number = size = 0
    for file in batch.files:
        for item in read_input(file, plan.settings):
            if size >= plan.block_size:
                number, size = number + 1, 0
            yield number, file.shown, item
            size += _ROW_COST + (len(item.text) if isinstance(item, Document) else 0)


class BlockCleaner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._repair = Repairer(plan.language)
        self._mask = Masker(plan.language)
        self._fields = Fields(plan.language, plan.settings.keep_fields)
        # A few names and sources stand in every row.
        self._mask_name = lru_cache(maxsize=1024)(self._fields.mask)
        self._filters = build_filters(plan.settings, plan.language)
        self._tests = Index(plan.test_index) if plan.settings.decontaminate else None

    def repair(self, items: Iterable[Item], block: BlockWriter) -> Iterator[Doc]:
        """Masking comes straight after repair, so that nothing saved, however early it is dropped, is unmasked."""
        group_by = self._plan.settings.group_by
        pieces = Pieces(self._plan.partitions)
        left_out: set[str] = set()
        for _, file, item in items:
            block.counts["rows"] += 1
            place = {"file": self._mask_name(file), "line": item.line}
            if isinstance(item, BrokenRow):
                detail = self._mask_name(f"sheet {item.sheet}: {item.reason}" if item.sheet else item.reason)
                block.write(Doc("", {**place, "stage": "read", "rule": "broken_row", "detail": detail}))
                continue
            block.counts["characters"] += len(item.text)
            metadata = self._fields.mask(self._fields.choose(item.metadata, left_out))
            fields = {"source": self._mask_name(item.source), **place, "metadata": metadata}
            doc = Doc(self._mask(self._repair(item.text)), fields)
            key = group_key(item, group_by) if group_by else None
            if key is not None:
                block.counts["grouped"] += 1
                pieces.add(key, doc)
            else:
                yield doc
        block.counts.update(f"field/{self._mask_name(name)[:40]}" for name in sorted(left_out)[:MAX_FIELDS])
        if group_by:
            pieces.save(block.folder)

    def mask_groups(self, docs: Iterable[Doc], block: BlockWriter) -> Iterator[Doc]:
        for doc in docs:
            block.counts["groups"] += 1
            doc.text = self._mask(doc.text)  # A number may have been cut between two pieces.
            yield doc

    def filter(self, docs: Iterable[Doc], block: BlockWriter) -> None:
        for doc in self._split(docs, block):
            for stage in self._filters:
                rule = stage.drop_reason(doc)
                if rule:
                    doc.metadata |= {"stage": stage.name, "rule": rule}
                    break
            else:
                if "duplicates" not in self._plan.settings.skip:
                    block.signatures.append(signature(doc.words, doc.text, block.counts["records"]))
                hits = self._tests.hits(doc.words) if self._tests else []
                if hits:
                    doc.metadata["test_items"] = hits
            block.write(doc)
        block.counts.update({f"mask/{kind}": count for kind, count in self._mask.counts.items()})
        self._mask.counts.clear()

    def _split(self, docs: Iterable[Doc], block: BlockWriter) -> Iterator[Doc]:
        for doc in docs:
            most = self._plan.settings.limits(doc.metadata["source"])[1]
            if len(doc.text) <= most:
                yield doc
                continue
            for part, text in enumerate(split(doc.text, most), 1):
                block.counts["split"] += part > 1
                yield Doc(text, {**doc.metadata, "part": part})
