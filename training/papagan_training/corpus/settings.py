"""The settings of `papagan clean`."""

# ruff: noqa: RUF012  (pydantic copies mutable defaults)

from typing import Literal, Self

from pydantic import Field, model_validator

from papagan_training.common.settings import Section

OptionalStage = Literal["language", "gopher", "quality", "abuse", "duplicates"]
# Settings that decide where the work is done, and never what comes of it.
PLACEMENT = {"executor", "workers", "ray_address", "slurm"}


class Lengths(Section):
    """Shorter texts are dropped and longer ones split. Unset, the general limit holds."""

    min_chars: int | None = Field(None, ge=1)
    max_chars: int | None = Field(None, ge=100, le=10_000_000)


class CleanSettings(Section):
    inputs: list[str] = Field(min_length=1)
    lang: str = "tr"
    text_field: str | None = None
    encoding: str = "utf-8"
    group_by: str | None = None
    keep_fields: list[str] = []
    min_chars: int = Field(50, ge=1)
    max_chars: int = Field(100_000, ge=100, le=10_000_000)
    lengths: dict[str, Lengths] = {}
    min_quality: float = Field(0.5, ge=0, le=1)
    similarity: float = Field(0.65, ge=0.5, le=1)
    decontaminate: list[str] = []
    skip: list[OptionalStage] = []

    executor: Literal["local", "ray", "slurm"] = "local"
    workers: int | None = Field(None, ge=1, le=1000)
    ray_address: str | None = None
    slurm: dict[str, str] = {}

    def limits(self, source: str | None) -> tuple[int, int]:
        """The least and the most characters in a document of this source."""
        own = self.lengths.get(source) if source else None
        return (own and own.min_chars) or self.min_chars, (own and own.max_chars) or self.max_chars

    @model_validator(mode="after")
    def _leave_room_to_split(self) -> Self:
        for source in [None, *self.lengths]:
            least, most = self.limits(source)
            if most < 4 * least:
                whose = f" of {source}" if source else ""
                raise ValueError(f"The longest length{whose} ({most}) must be at least 4 times the shortest ({least})")
        return self
