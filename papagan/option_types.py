"""The options of the commands that run one model: `chat` and `batch`."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from papagan.errors import RequestError
from papagan.options import BACKENDS, DTYPES, Options

ADAPTER = "adapter"  # the name under which --adapter is loaded
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python keeps a byte that the locale's encoding cannot read

ModelName = Annotated[str, typer.Argument(help="A folder, a .gguf file, a hub id or an alias.")]
Temperature = Annotated[float | None, typer.Option(help="0 is greedy. Default: the model's own.")]
MaxTokens = Annotated[int | None, typer.Option(min=-1, help="The longest answer. Default, or -1: as long as fits.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same answers.")]
Adapter = Annotated[Path | None, typer.Option(metavar="DIR", help="A LoRA adapter to apply.")]
Backend = Annotated[str, typer.Option(help=f"{', '.join(BACKENDS)}.")]
Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Dtype = Annotated[str, typer.Option(help=f"{', '.join(DTYPES)}. A GGUF keeps its own.")]
Quantize = Annotated[str | None, typer.Option(help="int8 or int4: round a folder's weights as they load.")]
MaxContext = Annotated[int | None, typer.Option(help="Tokens in a prompt and its answer. Default: up to 8,192.")]
CacheTokens = Annotated[int | None, typer.Option(help="Tokens of cache. Default: what is needed and fits.")]
Threads = Annotated[int | None, typer.Option(help="CPU threads. Default: one for each physical core.")]
GpuMemory = Annotated[float, typer.Option(help="The share of the GPU's memory that weights and cache may take.")]
Drafts = Annotated[bool, typer.Option(help="Guess tokens ahead and check them. Answers stay the same.")]
Kernels = Annotated[bool, typer.Option(help="On a GPU, use our fused kernels and CUDA graphs.")]
ChatTemplate = Annotated[str | None, typer.Option(help="A Jinja file, or 'papagan', in place of the model's own.")]


def check_decoded(name: str, *texts: str | None) -> None:
    """Typed text in another encoding than the locale's would reach the model with its letters lost."""
    if any(_UNDECODED.search(text) for text in texts if text):
        raise RequestError(f"{name} is not in the locale's encoding. Give it in UTF-8, with LC_ALL=C.UTF-8.")


def model_options(given: dict[str, Any]) -> Options:
    """From a command's parameters, of which those count that are named like a field of `Options`."""
    adapters = {ADAPTER: given["adapter"]} if given["adapter"] else {}
    return Options(adapters=adapters, **{each.name: given[each.name] for each in fields(Options) if each.name in given})
