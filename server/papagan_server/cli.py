"""`papagan serve`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from papagan.errors import PapaganError
from papagan.options import BACKENDS, DEFAULT_MODEL, DTYPES, Options
from papagan_server.keys import checked_key
from papagan_server.names import is_local, name_sources
from papagan_server.settings import DEFAULT_QUEUE, Settings


def _option(name: str, help: str, *, switch: bool = False, **more: Any) -> Any:
    """`--some-name`, which is also the variable PAPAGAN_SOME_NAME."""
    flags = f"--{name}/--no-{name}" if switch else f"--{name}"
    return typer.Option(flags, envvar="PAPAGAN_" + name.upper().replace("-", "_"), help=help, **more)


def _listed(values: list[str] | None) -> tuple[str, ...]:
    return tuple(item.strip() for value in values or [] for item in value.split(",") if item.strip())


def _unsplit(values: list[str] | None, variable: str) -> list[str]:
    """A variable's value whole, if `values` are the words that the parser has cut it into."""
    whole = os.environ.get(variable, "")
    return [whole] if values and values == whole.split() else values or []


def _locations(values: list[str] | None, variable: str) -> list[str]:
    """A variable holds several, parted by spaces, unless all of it is one path."""
    whole = _unsplit(values, variable)
    one_path = len(whole) == 1 and (is_local(whole[0]) or is_local(whole[0].partition("=")[2]))
    return [value for value in (whole if one_path else values or []) if value]


def serve(
    model: Annotated[
        list[str] | None,
        typer.Argument(
            envvar="PAPAGAN_MODEL",
            metavar="[[NAME=]MODEL]...",
            help=f"Model folders, .gguf files, hub ids or aliases. Default: {DEFAULT_MODEL}.",
        ),
    ] = None,
    adapter: Annotated[
        list[str] | None, _option("adapter", "Serve a LoRA adapter. Repeat it for more.", metavar="NAME[@BASE]=DIR")
    ] = None,
    host: Annotated[str, _option("host", "The address to listen on; 0.0.0.0 is all of them.")] = Settings.host,
    port: Annotated[int, _option("port", "0 takes any free port.", min=0, max=65535)] = Settings.port,
    api_key: Annotated[list[str] | None, _option("api-key", "Require a key. Repeat it for more.")] = None,
    api_keys: Annotated[
        Path | None, _option("api-keys", "A TOML file of named keys and their limits. SIGHUP reads it again.")
    ] = None,
    demo_password: Annotated[
        str | None, _option("demo-password", "Opens the demo and not the API. Default: any key opens the demo.")
    ] = None,
    web: Annotated[bool, _option("web", "Serve the demo at /.", switch=True)] = Settings.web,
    served_model_name: Annotated[
        list[str] | None, _option("served-model-name", "Names for the first model. Repeat it, or use commas.")
    ] = None,
    truncate_history: Annotated[
        bool, _option("truncate-history", "Drop a long chat's oldest turns rather than refuse it.", switch=True)
    ] = Settings.truncate_history,
    chat_template: Annotated[
        str | None, _option("chat-template", "A Jinja file, or 'papagan', in place of the model's own template.")
    ] = None,
    backend: Annotated[str, _option("backend", f"{', '.join(BACKENDS)}.")] = Options.backend,
    device: Annotated[str, _option("device", "auto, cpu, mps, cuda or cuda:N.")] = Options.device,
    dtype: Annotated[str, _option("dtype", f"{', '.join(DTYPES)}. A GGUF keeps its own.")] = Options.dtype,
    quantize: Annotated[str | None, _option("quantize", "int8 or int4: round safetensors, on a CPU.")] = None,
    kernels: Annotated[
        bool, _option("kernels", "On a GPU, use our fused kernels and CUDA graphs.", switch=True)
    ] = Options.kernels,
    gpu_memory: Annotated[
        float, _option("gpu-memory", "The share of the GPU's memory that weights and cache may take.")
    ] = Options.gpu_memory,
    max_context: Annotated[
        int | None, _option("max-context", "Tokens in a prompt and its answer. Default: the model's, up to 8,192.")
    ] = None,
    max_sequences: Annotated[int, _option("max-sequences", "Answers that run at once.")] = Options.max_sequences,
    max_queue: Annotated[int, _option("max-queue", "Answers that may wait; more get a 429.")] = DEFAULT_QUEUE,
    cache_tokens: Annotated[
        int | None, _option("cache-tokens", "Tokens of cache. Default: what the sequences need and memory allows.")
    ] = None,
    threads: Annotated[int | None, _option("threads", "CPU threads. Default: one for each physical core.")] = None,
    drafts: Annotated[
        bool, _option("drafts", "Guess ahead where text repeats itself. Answers stay the same.", switch=True)
    ] = Options.drafts,
    allow_host: Annotated[
        list[str] | None, _option("allow-host", "A host name to answer to without a key; * is a wildcard.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _option("allow-origin", "A site whose pages may call the API, like https://example.com.")
    ] = None,
    root_path: Annotated[str, _option("root-path", "The path under which a proxy serves this, like /papagan.")] = "",
    forwarded_allow_ips: Annotated[
        str, _option("forwarded-allow-ips", "Proxies whose X-Forwarded-For and -Proto are believed.")
    ] = Settings.forwarded_allow_ips,
    client_timeout: Annotated[
        int, _option("client-timeout", "Seconds before a silent or stalled client is cut off.", min=1)
    ] = Settings.client_timeout,
    shutdown_timeout: Annotated[
        float, _option("shutdown-timeout", "Seconds that running requests get after SIGTERM.", min=0)
    ] = Settings.shutdown_timeout,
    log_requests: Annotated[
        bool, _option("log-requests", "Log a line for each API request. It holds no text.", switch=True)
    ] = Settings.log_requests,
) -> None:
    """Serve models: the OpenAI API under /v1, and a demo at /."""
    options = Options(
        backend=backend,
        device=device,
        dtype=dtype,
        quantize=quantize or None,
        kernels=kernels,
        gpu_memory=gpu_memory,
        max_context=max_context,
        max_sequences=max_sequences,
        max_queue=max_queue,
        cache_tokens=cache_tokens,
        threads=threads,
        drafts=drafts,
        chat_template=chat_template or None,
    )
    keys = [checked_key(key, "--api-key") for key in _unsplit(api_key, "PAPAGAN_API_KEY")]
    models, adapters = name_sources(
        _locations(model, "PAPAGAN_MODEL") or [DEFAULT_MODEL],
        _locations(adapter, "PAPAGAN_ADAPTER"),
        _listed(served_model_name),
    )
    origins = tuple(origin.lower().rstrip("/") for origin in _listed(allow_origin))
    for origin in origins:
        if "://" not in origin and origin != "*":
            raise PapaganError(f"--allow-origin needs the scheme too, as in https://{origin}.")
    if "://" in root_path:
        raise PapaganError("--root-path is only the path, such as /papagan, with no scheme or host.")
    settings = Settings(
        models=models,
        adapters=adapters,
        host=host.strip("[]") or Settings.host,
        port=port,
        api_keys=tuple(key for key in keys if key),
        keys_file=api_keys,
        demo_password=(demo_password or "").strip() or None,
        web=web,
        truncate_history=truncate_history,
        root_path=f"/{root_path.strip('/')}".rstrip("/"),
        allow_hosts=_listed(allow_host),
        allow_origins=origins,
        forwarded_allow_ips=forwarded_allow_ips,
        client_timeout=client_timeout,
        shutdown_timeout=shutdown_timeout,
        log_requests=log_requests,
    )

    from papagan_server.run import run

    run(settings, options)
