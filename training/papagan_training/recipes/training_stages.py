"""Pretraining and fine-tuning, in this process or in several."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan_training.common.checkpoints import is_run
from papagan_training.common.readers import ROW_FORMATS
from papagan_training.common.sources import check_weights
from papagan_training.recipes.stage import Stage, chosen
from papagan_training.recipes.text_stages import Pack
from papagan_training.recipes.workspace import Record
from papagan_training.train.conversations import Skipped, read_conversations
from papagan_training.train.launch import launch
from papagan_training.train.settings import SftSettings, Training

if TYPE_CHECKING:
    from papagan_training.train.job import Job

# Where and how fast a run goes, not what it learns.
_PLACEMENT = {
    *("device", "precision", "threads", "compile", "parallel", "activation_checkpointing", "micro_batch_tokens"),
    *("checkpoints", "tensorboard"),
}


class _Training(Stage):
    products = ("model/*", "result.json")
    read_later = ("model/*",)
    precious = editable = True

    @property
    def own(self) -> Training:
        return getattr(self.recipe, self.name)

    def job(self) -> "Job":
        raise NotImplementedError

    def arguments(self) -> Sequence[str]:
        """Of the stage's command."""
        raise NotImplementedError

    def goes_on(self, record: Record | None, needs: dict[str, Any]) -> bool:
        """The trainer judges a run that was started by hand, and changes to an unfinished one, such as its length."""
        from papagan_training.train.run_folder import differences

        if not is_run(self.path):
            return False
        if record and (record.finished or record.needs == needs):
            return record.needs == needs
        return not differences(self.path, self.job())

    def run(self) -> dict[str, Any]:
        from papagan_training.train.loop import train

        if self.recipe.processes == 1:
            train(self.job(), self.path)
        else:
            self._launch()
        return read_json(self.path / "result.json")

    def _launch(self) -> None:
        with tempfile.TemporaryDirectory(prefix="papagan-train-") as scratch:
            config = Path(scratch) / "settings.yaml"
            config.write_text(yaml.safe_dump(self.own.model_dump(mode="json")), encoding="utf-8")
            command = [self.name, "--config", str(config), "--out", str(self.path), *self.arguments()]
            if launch(command, self.recipe.processes, subprocess.DEVNULL):
                raise PapaganError(f"{self.name} did not finish, for the reason above. Run the same command to go on.")


class Pretrain(_Training):
    name = place = "pretrain"
    follows = ("pack",)

    def settings(self) -> dict[str, Any]:
        own = self.recipe.pretrain
        return chosen(own, {"preset", *_PLACEMENT}) | {"init": self.mark_file(own.init)}

    def check(self) -> None:
        check_weights(self.recipe.pretrain.weights)

    def job(self) -> "Job":
        from papagan_training.train.pretrain import pretrain_job

        return pretrain_job(self.space.path / Pack.place, self.recipe.pretrain)

    def arguments(self) -> Sequence[str]:
        return [str(self.space.path / Pack.place)]


class Sft(_Training):
    name = place = "sft"
    follows = ("pretrain",)

    @property
    def wanted(self) -> bool:
        return bool(self.recipe.chat)

    @property
    def own(self) -> SftSettings:
        """What is replayed is the run's own text, unless the recipe names other shards."""
        replay = self.recipe.sft.replay
        shards = replay.shards or str(self.space.path / Pack.place)
        return self.recipe.sft.model_copy(update={"replay": replay.model_copy(update={"shards": shards})})

    def settings(self) -> dict[str, Any]:
        own = self.recipe.sft
        return chosen(own, _PLACEMENT | ({"lora"} if own.full else set())) | {
            "chat": self.mark(self.inputs(self.recipe.chat, ROW_FORMATS)),
            "chat_template": self.mark_file(own.chat_template),
        }

    def check(self) -> None:
        own = self.recipe.sft
        if own.chat_template not in (None, "papagan") and not Path(own.chat_template or "").is_file():
            raise PapaganError(f"sft.chat_template is `papagan` or a Jinja file, and {own.chat_template} is neither.")
        for source in self.inputs(self.recipe.chat, ROW_FORMATS):
            skipped = Skipped()
            rows = read_conversations(source, skipped, own.encoding, own.question_column, own.answer_column)
            if next(rows, None) is None:
                raise PapaganError(f"No row of {source} can be used. {'; '.join(skipped.lines()[:3])}.")

    def job(self) -> "Job":
        from papagan_training.train.sft import sft_job

        model, *data = self.arguments()
        return sft_job(model, data, self.own, self.path)

    def arguments(self) -> Sequence[str]:
        return [str(self.space.path / Pretrain.place / "model"), *map(str, self.inputs(self.recipe.chat, ROW_FORMATS))]
