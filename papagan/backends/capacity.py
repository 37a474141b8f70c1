"""How long a context and how large a cache fit in memory."""

from papagan.engine.pages import PAGE, pages_for
from papagan.errors import PapaganError
from papagan.machine import free_memory
from papagan.options import Options

DEFAULT_CONTEXT_CAP = 8192


def choose_context(model_context: int, options: Options) -> int:
    if (options.max_context or 0) > model_context:
        raise PapaganError(f"--max-context {options.max_context} is more than this model's {model_context} tokens.")
    return options.max_context or min(model_context, options.cache_tokens or DEFAULT_CONTEXT_CAP, DEFAULT_CONTEXT_CAP)


def choose_pages(
    context: int, token_bytes: int, options: Options, gpu_bytes: int | None = None, usual_tokens: int | None = None
) -> int:
    """Pages of cache: enough for every sequence, if the room on the GPU, or a quarter of free main memory, allows."""
    room = free_memory() * 0.9 if gpu_bytes is None else gpu_bytes
    possible = max(0, int(room // (max(token_bytes, 1) * PAGE)))
    least = pages_for(context) + 1  # a full context, while it copies the last page that it shared
    if options.cache_tokens is not None:
        if options.cache_tokens < context:
            raise PapaganError(
                f"--cache-tokens must hold one whole context: raise it to {context}, or lower --max-context."
            )
        pages = max(least, pages_for(options.cache_tokens))
    else:
        share = options.memory_share / (4 if gpu_bytes is None else 1)
        wanted = pages_for(min(options.max_sequences * context, usual_tokens or 2**62))
        pages = max(least, min(wanted, int(possible * share)))
    if pages > possible:
        lower = "--max-context" if pages == least else "--cache-tokens"
        advice = f"Lower {lower} to {(possible - 1) * PAGE}" if possible > 1 else "Serve a smaller or quantised model"
        raise PapaganError(
            f"A cache of {pages * PAGE:,} tokens needs {pages * PAGE * token_bytes / 1e9:.2f} GB, but "
            f"{max(0, room) / 1e9:.2f} GB is left beside the weights. {advice}"
            f"{'' if gpu_bytes is None else ', or raise --gpu-memory'}."
        )
    return pages
