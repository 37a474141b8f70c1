"""`papagan serve`."""

from pathlib import Path
from typing import Annotated

import typer

from papagan.commands.arguments import locations, option, unsplit
from papagan.errors import PapaganError
from papagan.options import BACKENDS, DEFAULT_MODEL, DTYPES, Options
from papagan_server.keys import checked_key
from papagan_server.names import name_sources
from papagan_server.settings import DEFAULT_QUEUE, Settings


def _listed(values: list[str] | None) -> tuple[str, ...]:
    return tuple(item.strip() for value in values or [] for item in value.split(",") if item.strip())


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
        list[str] | None, option("adapter", "Serve a LoRA adapter. Repeat it for more.", metavar="NAME[@BASE]=DIR")
    ] = None,
    host: Annotated[str, option("host", "The address to listen on; 0.0.0.0 is all of them.")] = Settings.host,
    port: Annotated[int, option("port", "0 takes any free port.", min=0, max=65535)] = Settings.port,
    api_key: Annotated[list[str] | None, option("api-key", "Require a key. Repeat it for more.")] = None,
    api_keys: Annotated[
        Path | None, option("api-keys", "A TOML file of named keys and their limits. SIGHUP reads it again.")
    ] = None,
    demo_password: Annotated[
        str | None, option("demo-password", "Opens the demo and not the API. Default: any key opens the demo.")
    ] = None,
    web: Annotated[bool, option("web", "Serve the demo at /.", switch=True)] = Settings.web,
    served_model_name: Annotated[
        list[str] | None, option("served-model-name", "Names for the first model. Repeat it, or use commas.")
    ] = None,
    truncate_history: Annotated[
        bool, option("truncate-history", "Drop a long chat's oldest turns rather than refuse it.", switch=True)
    ] = Settings.truncate_history,
    chat_template: Annotated[
        str | None, option("chat-template", "A Jinja file, or 'papagan', in place of the model's own template.")
    ] = None,
    backend: Annotated[str, option("backend", f"{', '.join(BACKENDS)}.")] = Options.backend,
    device: Annotated[str, option("device", "auto, cpu, mps, cuda or cuda:N.")] = Options.device,
    dtype: Annotated[str, option("dtype", f"{', '.join(DTYPES)}. A GGUF keeps its own.")] = Options.dtype,
    quantize: Annotated[str | None, option("quantize", "int8 or int4: round safetensors, on a CPU.")] = None,
    kernels: Annotated[
        bool, option("kernels", "On a GPU, use our fused kernels and CUDA graphs.", switch=True)
    ] = Options.kernels,
    gpu_memory: Annotated[
        float, option("gpu-memory", "The share of the GPU's memory that weights and cache may take.")
    ] = Options.gpu_memory,
    max_context: Annotated[
        int | None, option("max-context", "Tokens in a prompt and its answer. Default: the model's, up to 8,192.")
    ] = None,
    max_sequences: Annotated[int, option("max-sequences", "Answers that run at once.")] = Options.max_sequences,
    max_queue: Annotated[int, option("max-queue", "Answers that may wait; more get a 429.")] = DEFAULT_QUEUE,
    cache_tokens: Annotated[
        int | None, option("cache-tokens", "Tokens of cache. Default: what the sequences need and memory allows.")
    ] = None,
    threads: Annotated[int | None, option("threads", "CPU threads. Default: one for each physical core.")] = None,
    drafts: Annotated[
        bool, option("drafts", "Guess ahead where text repeats itself. Answers stay the same.", switch=True)
    ] = Options.drafts,
    allow_host: Annotated[
        list[str] | None, option("allow-host", "A host name to answer to without a key; * is a wildcard.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, option("allow-origin", "A site whose pages may call the API, like https://example.com.")
    ] = None,
    root_path: Annotated[str, option("root-path", "The path under which a proxy serves this, like /papagan.")] = "",
    forwarded_allow_ips: Annotated[
        str, option("forwarded-allow-ips", "Proxies whose X-Forwarded-For and -Proto are believed.")
    ] = Settings.forwarded_allow_ips,
    client_timeout: Annotated[
        int, option("client-timeout", "Seconds before a silent or stalled client is cut off.", min=1)
    ] = Settings.client_timeout,
    shutdown_timeout: Annotated[
        float, option("shutdown-timeout", "Seconds that running requests get after SIGTERM.", min=0)
    ] = Settings.shutdown_timeout,
    log_requests: Annotated[
        bool, option("log-requests", "Log a line for each API request. It holds no text.", switch=True)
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
    keys = [checked_key(key, "--api-key") for key in unsplit(api_key, "PAPAGAN_API_KEY")]
    models, adapters = name_sources(
        locations(model, "PAPAGAN_MODEL") or [DEFAULT_MODEL],
        locations(adapter, "PAPAGAN_ADAPTER"),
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
