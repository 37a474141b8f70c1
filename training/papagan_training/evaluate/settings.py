"""The settings of `papagan eval`."""

from dataclasses import fields
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from papagan.errors import PapaganError
from papagan.options import Options
from papagan_training.evaluate.benchmarks import BENCHMARKS

TASKS = ("card", "perplexity", "kobest", *BENCHMARKS)
_OTHER_NAMES = {"xquad-tr": "xquad", "belebele-tr": "belebele", "turkish-mmlu": "turkishmmlu"}


class EvalSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    models: list[str] = Field(min_length=1)  # a run folder stands for its checkpoints
    tasks: list[str] = Field(min_length=1)  # by name, or the files of the user's own tests
    data: list[str] = []  # none: the hub
    text: list[str] = []  # for perplexity
    shots: list[NonNegativeInt] = []  # none: each task's own
    same_shots: bool = False
    limit: int | None = Field(None, ge=1)
    seed: int = Field(1234, ge=0)
    text_field: str | None = None
    encoding: str = "utf-8"

    backend: str = "auto"
    device: str = "auto"
    dtype: str = "auto"
    max_context: int | None = None
    threads: int | None = None
    chat_template: str | None = None

    @property
    def options(self) -> Options:
        return Options(**self.model_dump(include={field.name for field in fields(Options)}))

    @field_validator("tasks")
    @classmethod
    def _expand(cls, given: list[str]) -> list[str]:
        names = []
        for task in given:
            name = task.strip().lower().replace("_", "-")
            name = _OTHER_NAMES.get(name, name)
            if name == "kobest":
                names += [each for each in BENCHMARKS if each.startswith("kobest-")]
            elif name in TASKS:
                names.append(name)
            elif Path(task).suffix:  # the user's own test
                names.append(task)
            else:
                raise PapaganError(f"There is no task called {name!r}. The tasks are: {', '.join(TASKS)}, or a file.")
        return list(dict.fromkeys(names))
