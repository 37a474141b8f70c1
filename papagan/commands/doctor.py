"""`papagan doctor`."""

from typing import Annotated

import typer

from papagan.commands.arguments import locations, option, split_name
from papagan.options import DEFAULT_MODEL, Options

_AS_FOR_SERVE = "As for serve."


def doctor(
    models: Annotated[
        list[str] | None, typer.Argument(envvar="PAPAGAN_MODEL", help="As for serve. Only a GGUF is downloaded.")
    ] = None,
    backend: Annotated[str, option("backend", _AS_FOR_SERVE)] = Options.backend,
    device: Annotated[str, option("device", _AS_FOR_SERVE)] = Options.device,
    dtype: Annotated[str, option("dtype", _AS_FOR_SERVE)] = Options.dtype,
    quantize: Annotated[str | None, option("quantize", _AS_FOR_SERVE)] = None,
    kernels: Annotated[bool, option("kernels", _AS_FOR_SERVE, switch=True)] = Options.kernels,
    gpu_memory: Annotated[float, option("gpu-memory", _AS_FOR_SERVE)] = Options.gpu_memory,
    max_context: Annotated[int | None, option("max-context", _AS_FOR_SERVE)] = None,
) -> None:
    """Say what serve would run here, and how to mend what is missing. Exits with 1 if serve would not start."""
    from papagan.commands.examine import examine

    options = Options(
        backend=backend,
        device=device,
        dtype=dtype,
        quantize=quantize or None,
        kernels=kernels,
        gpu_memory=gpu_memory,
        max_context=max_context,
    )
    fatal = False
    named = [split_name(text)[1] for text in locations(models, "PAPAGAN_MODEL")]
    for finding in examine(named or [DEFAULT_MODEL], options):
        verdict = "FAIL" if finding.fatal else "warn" if finding.cure else "ok"
        print(f"{verdict:<6}{finding.topic:<11}{finding.text}", flush=True)
        if finding.cure:
            print(f"{'':<17}{finding.cure}")
        fatal |= finding.fatal
    raise typer.Exit(int(fatal))
