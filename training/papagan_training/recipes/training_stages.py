"""Pretraining and fine-tuning, in this process or in several."""

import subprocess
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan_training.common.checkpoints import is_run
from papagan_training.common.readers import ROW_FORMATS
from papagan_training.common.sources import check_weights
from papagan_training.recipes.masked_chat import MaskedChat
from papagan_training.recipes.stage import Stage, chosen, flatten
from papagan_training.recipes.text_stages import FromText, Pack
from papagan_training.recipes.workspace import Record
from papagan_training.train.conversations import Skipped
from papagan_training.train.launch import launch
from papagan_training.train.settings import FIXED_DEFAULTS, SftSettings, Training

if TYPE_CHECKING:
    from papagan_training.train.job import Job

# Where and how fast a run goes, not what it learns.
_PLACEMENT = {
    *("device", "precision", "threads", "compile", "parallel", "activation_checkpointing", "micro_batch_tokens"),
    *("checkpoints", "tensorboard", "compare"),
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


class Pretrain(_Training, FromText):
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

    @property
    def wanted(self) -> bool:
        return bool(self.recipe.chat)

    @property
    def follows(self) -> Sequence[str]:
        return ("pretrain",) if self.recipe.pretrains else ()

    @cached_property
    def chat(self) -> MaskedChat:
        return MaskedChat(self.inputs(self.recipe.chat, ROW_FORMATS), self.recipe)

    @property
    def own(self) -> SftSettings:
        """What is replayed is the run's own text, unless the recipe names other shards."""
        own = self.recipe.sft
        shards = own.replay.shards or (str(self.space.path / Pack.place) if self.recipe.pretrains else None)
        changes: dict[str, Any] = {"replay": own.replay.model_copy(update={"shards": shards})}
        if self.chat.counts:  # the masked copies are read instead
            changes |= {"encoding": "utf-8", "question_column": None, "answer_column": None}
        return own.model_copy(update=changes)

    def settings(self) -> dict[str, Any]:
        recipe, own = self.recipe, self.recipe.sft
        return chosen(own, _PLACEMENT | ({"lora"} if own.full else set())) | {
            "chat": self.mark(self.inputs(recipe.chat, ROW_FORMATS)),
            "chat_template": self.mark_file(own.chat_template),
            "base": None if recipe.pretrains else self.mark_file(recipe.base),
            "masking": [recipe.clean.lang, *recipe.keep_contacts] if recipe.mask_chat else "off",
        }

    def needs(self) -> dict[str, Any]:
        """A run from before conversations were masked, which had other defaults, stands if it would come out alike."""
        needs, record = super().needs(), self.space.state.stages.get(self.name)
        if record is None or "masking" in record.needs:
            return needs
        then = flatten(FIXED_DEFAULTS) | record.needs
        now = then | {key: value for key, value in needs.items() if key != "masking"}
        dropped = record.needs.keys() - needs.keys() - flatten(FIXED_DEFAULTS).keys()
        return record.needs if now == then and not dropped and not self.chat.counts else needs

    def check(self) -> None:
        own = self.recipe.sft
        if own.chat_template not in (None, "papagan") and not Path(own.chat_template or "").is_file():
            raise PapaganError(f"sft.chat_template is `papagan` or a Jinja file, and {own.chat_template} is neither.")
        for source in self.chat.sources:
            skipped = Skipped()
            if next(self.chat.read(source, skipped), None) is None:
                raise skipped.nothing_usable(source)

    def job(self) -> "Job":
        from papagan_training.train.sft import sft_job

        model, *data = self.arguments()
        return sft_job(model, data, self.own, self.path)

    def arguments(self) -> Sequence[str]:
        model = self.space.path / Pretrain.place / "model" if self.recipe.pretrains else self.recipe.base
        return [str(model), *self.chat.write(self.space.path / ".masked-chat")]

    def run(self) -> dict[str, Any]:
        return super().run() | {"masked": dict(self.chat.counts)}
