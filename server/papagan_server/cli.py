"""`papagan serve`."""

from typing import Annotated, Any

import typer

from papagan.errors import PapaganError
from papagan.options import BACKENDS, DEFAULT_MODEL, DTYPES, Options
from papagan_server.settings import DEFAULT_QUEUE, Settings


def _option(name: str, help: str, *, switch: bool = False, **more: Any) -> Any:
    """`--some-name`, which is also the variable PAPAGAN_SOME_NAME."""
    flags = f"--{name}/--no-{name}" if switch else f"--{name}"
    return typer.Option(flags, envvar="PAPAGAN_" + name.upper().replace("-", "_"), help=help, **more)


def _listed(values: list[str] | None) -> tuple[str, ...]:
    return tuple(item.strip() for value in values or [] for item in value.split(",") if item.strip())


def serve(
    model: Annotated[
        str, typer.Argument(envvar="PAPAGAN_MODEL", help="A model folder, a .gguf file, a hub id or an alias.")
    ] = DEFAULT_MODEL,
    host: Annotated[str, _option("host", "The address to listen on; 0.0.0.0 is all of them.")] = Settings.host,
    port: Annotated[int, _option("port", "0 takes any free port.", min=0, max=65535)] = Settings.port,
    api_key: Annotated[str | None, _option("api-key", "Require this key. It is the demo's password too.")] = None,
    web: Annotated[bool, _option("web", "Serve the demo at /.", switch=True)] = Settings.web,
    served_model_name: Annotated[
        list[str] | None, _option("served-model-name", "What clients call the model. Repeat it, or use commas.")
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
    """Serve a model: the OpenAI API under /v1, and a demo at /."""
    options = Options(
        backend=backend,
        device=device,
        dtype=dtype,
        quantize=quantize or None,
        gpu_memory=gpu_memory,
        max_context=max_context,
        max_sequences=max_sequences,
        max_queue=max_queue,
        cache_tokens=cache_tokens,
        threads=threads,
        drafts=drafts,
        chat_template=chat_template or None,
    )
    # HTTP drops the white space round a header's value, and a key read from a file often ends in a newline.
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise PapaganError("--api-key travels in an HTTP header, so it can hold only printable ASCII characters.")
    origins = tuple(origin.lower().rstrip("/") for origin in _listed(allow_origin))
    if bare := next((origin for origin in origins if "://" not in origin and origin != "*"), None):
        raise PapaganError(f"--allow-origin needs the scheme too, as in https://{bare}.")
    if "://" in root_path:
        raise PapaganError("--root-path is only the path, such as /papagan, with no scheme or host.")
    settings = Settings(
        model=model or DEFAULT_MODEL,
        host=host.strip("[]") or Settings.host,
        port=port,
        served_names=_listed(served_model_name),
        api_key=key or None,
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
