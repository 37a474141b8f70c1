"""Refusing a text that is far too long without tokenising all of it: 2 MB of rare letters make 4 million tokens."""

from collections.abc import Sequence

from papagan.api import Model
from papagan.errors import RequestError
from papagan.generation import ChatRequest, CompletionRequest, GenerationRequest
from papagan.tokenizer import Tokenizer
from papagan_server import limits

_SLICE = 8192  # characters


def has_more_tokens(tokenizer: Tokenizer, texts: Sequence[str], limit: int) -> bool:
    """True only if they surely have more than `limit`. Short texts are not counted."""
    if sum(map(len, texts)) < 8 * _SLICE:
        return False
    count = 0
    for text in texts:
        for start in range(0, len(text), _SLICE):
            count += len(tokenizer.encode(text[start : start + _SLICE]))
            if count > 1.1 * limit:  # the cuts add a few tokens
                return True
    return False


def check_length(request: GenerationRequest, model: Model) -> None:
    """A prompt that is less far over the context gets its exact count, from the engine."""
    prompts: list[list[str]] = []
    if isinstance(request, ChatRequest):
        kept = request.messages[-1:] if request.truncate_history else request.messages
        prompts = [[message.content for message in kept]]
    elif isinstance(request, CompletionRequest):
        prompts = [[prompt] for prompt in request.prompts if isinstance(prompt, str)]
    context = model.info.context
    limit = max(context, limits.TOKENIZED)
    if any(has_more_tokens(model.tokenizer, texts, limit) for texts in prompts):
        raise RequestError(
            f"This model's maximum context length is {context} tokens. However, the prompt has over {limit} tokens. "
            "Shorten it.",
            "prompt",
            "context_length_exceeded",
        )
