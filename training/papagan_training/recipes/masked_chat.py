"""A recipe's conversations with the masks that its text gets, so that customers' numbers never reach the model."""

import json
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from papagan.text.messages import Message
from papagan_training.common.readers import Input, source_name
from papagan_training.corpus.language import load_language
from papagan_training.corpus.masks import Masker
from papagan_training.recipes.settings import Recipe
from papagan_training.train.conversations import Conversation, Skipped, read_conversations

logger = logging.getLogger(__name__)


@dataclass
class MaskedChat:
    sources: list[Input]
    recipe: Recipe

    def read(self, source: Input, skipped: Skipped) -> Iterator[tuple[Conversation, str]]:
        own = self.recipe.sft
        return read_conversations(source, skipped, own.encoding, own.question_column, own.answer_column)

    @property
    def counts(self) -> Counter[str]:
        """What is masked, by kind."""
        return self._masker.counts if self.recipe.mask_chat and self._files else Counter()

    def write(self, folder: Path) -> list[str]:
        """The inputs to tune on: masked copies in `folder`, or the files themselves if nothing in them is masked."""
        shutil.rmtree(folder, ignore_errors=True)
        if not self.counts:
            return list(map(str, self.sources))
        paths = []
        for number, (source, (lines, skipped)) in enumerate(zip(self.sources, self._files, strict=True), 1):
            name = re.sub(r"[^\w -]", "-", source_name(source))
            paths.append(folder / str(number) / f"{name}.jsonl")
            paths[-1].parent.mkdir(parents=True)
            paths[-1].write_text("".join(lines), encoding="utf-8")
            for line in skipped.lines():
                logger.info("%s: %s", source, line)
        logger.info(
            "Masked in the conversations: %s. To keep numbers or addresses of your own, name them with --keep-contact.",
            ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items()),
        )
        return list(map(str, paths))

    @cached_property
    def _files(self) -> list[tuple[list[str], Skipped]]:
        files = []
        for source in self.sources:
            skipped = Skipped()
            files.append(([self._line(conversation) for conversation, _ in self.read(source, skipped)], skipped))
        return files

    def _line(self, conversation: Conversation) -> str:
        tools = [asdict(tool) for tool in conversation.tools]
        return json.dumps({"messages": list(map(self._message, conversation.messages)), "tools": tools}) + "\n"

    def _message(self, message: Message) -> dict[str, Any]:
        fields: dict[str, Any] = asdict(message)
        fields |= {
            "content": self._masker(message.content),
            "reasoning": self._masker(message.reasoning),
        }
        for call in fields["tool_calls"]:
            # As text, a number becomes a mask that is still valid JSON.
            arguments = json.loads(call["arguments"], parse_int=self._whole_number)
            call["arguments"] = self._masker(json.dumps(arguments, ensure_ascii=False))
        return fields

    def _whole_number(self, digits: str) -> int | str:
        masked = self._masker(digits)
        return int(digits) if masked == digits else masked

    @cached_property
    def _masker(self) -> Masker:
        return Masker(load_language(self.recipe.clean.lang), keep=self.recipe.keep_contacts)
