"""From a neutral request to the engine's: prompts, grammars and the requests that score a choice's labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from papagan.engine.constraint import Constraint, check_patterns, checked_schema
from papagan.engine.request import Request
from papagan.engine.schemas import patterns_of
from papagan.errors import RequestError
from papagan.formats.assets import Assets
from papagan.generation import ChatRequest, CompletionRequest, Generation, GenerationRequest
from papagan.text.history import fit_history
from papagan.text.messages import Message
from papagan.text.turn import Turn

MAX_LABEL_TOKENS = 2_000_000  # of all the requests that score labels, each of which holds its prompt


def prepare_chat(request: ChatRequest, assets: Assets, context: int) -> Generation:
    turn_of = partial(chat_turn, request, assets, context)
    messages = request.messages
    if request.truncate_history:
        max_tokens = None if request.max_tokens == -1 else request.max_tokens
        messages, _ = fit_history(messages, lambda kept: turn_of(kept).prompt, context, max_tokens)
    turn = turn_of(messages)
    first = replace(
        engine_request(request, assets, turn.prompt),
        constraint=_reply_constraint(request, turn),
        continues=request.continue_final_message,
        shared_prefix=turn.shared_prefix,
    )
    labels = _scored_labels(request)
    before_label = turn.prompt
    if labels and first.constraint != request.constraint and not request.continue_final_message:
        # The template shows what stands between the question and an answer that has no reasoning.
        begun = replace(request, continue_final_message=True)
        before_label = chat_turn(begun, assets, context, [*messages, Message("assistant", "A")]).prompt[:-1]
    return Generation(
        _choices([first], request.n) + _label_requests([replace(first, prompt=before_label)], labels, assets),
        request.n,
        assets.tokenizer,
        parsers=[turn.parser() for _ in range(request.n)],
        labels=labels,
        dropped_messages=len(request.messages) - len(messages),
    )


def prepare_completion(request: CompletionRequest, assets: Assets) -> Generation:
    if not request.prompts:
        raise RequestError("There is no prompt.", "prompt")
    firsts = []
    for prompt in request.prompts:
        ids = text_prompt(prompt, assets, request.parse_special) if isinstance(prompt, str) else prompt
        first = engine_request(request, assets, ids)
        firsts.append(replace(first, continues=prompt != "", score_from=1 if request.score_prompt else None))
    labels = _scored_labels(request)
    requests = _choices(firsts, request.n) + _label_requests(firsts, labels, assets)
    return Generation(requests, request.n, assets.tokenizer, labels=labels)


def chat_turn(request: ChatRequest, assets: Assets, context: int, messages: Sequence[Message]) -> Turn:
    if assets.template is None:
        raise RequestError(
            "This is a base model with no chat template, so it cannot chat. "
            "Use text completion (/v1/completions), or give it a template with --chat-template.",
            "messages",
        )
    return Turn(
        assets.template,
        messages,
        request.tools,
        request.tool_choice if request.tool_name is None else ("function", request.tool_name),
        request.parallel_tool_calls,
        request.add_generation_prompt,
        request.continue_final_message,
        request.template_kwargs,
        context,
    )


def text_prompt(text: str, assets: Assets, parse_special: bool | None = None) -> list[int]:
    """Empty text becomes the token that starts a document."""
    tokenizer = assets.tokenizer
    start = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
    return tokenizer.encode_prompt(text, parse_special) or ([] if start is None else [start])


def engine_request(request: GenerationRequest, assets: Assets, prompt: Sequence[int]) -> Request:
    return Request(
        prompt,
        assets.defaults.but(**request.sampling),
        max_tokens=None if request.max_tokens == -1 else request.max_tokens,
        stop=request.stop,
        stop_token_ids=request.stop_token_ids,
        ignore_eos=request.ignore_eos,
        logprobs=request.logprobs,
        constraint=request.constraint,
        adapter=request.adapter,
        owner=request.owner,
        scope=request.scope,
    )


def _choices(firsts: list[Request], n: int) -> list[Request]:
    if n < 1:
        raise RequestError(f"n must be at least 1, not {n}.", "n")
    return [replace(first, choice=choice) for first in firsts for choice in range(n)]


def _reply_constraint(request: ChatRequest, turn: Turn) -> Constraint | None:
    """The request's own constraint, with the reasoning that may precede it and the calls that may replace it."""
    answer = None
    if request.constraint is not None:
        from papagan.engine.grammar import as_llguidance  # llguidance loads only when it is needed

        answer = as_llguidance(request.constraint)
    lenient = not any(tool.strict for tool in request.tools)
    patterns: list[str] = []

    def adapt(schema: Any) -> dict[str, Any]:
        try:
            adapted = checked_schema(schema, lenient=lenient)
            patterns.extend(patterns_of(adapted))
            check_patterns(patterns)
        except RequestError as error:
            raise RequestError(f"In a tool's parameters: {error}", "tools") from None
        return adapted

    whole = turn.grammar(answer, adapt)
    return request.constraint if whole is None or whole == answer else Constraint("llguidance", whole)


def _scored_labels(request: GenerationRequest) -> list[str]:
    return [] if request.constraint is None or request.logprobs is None else request.constraint.labels


def _label_requests(firsts: list[Request], labels: Sequence[str], assets: Assets) -> list[Request]:
    """A label that begins another is scored with the end token after it, so that no text counts twice."""
    if not labels:
        return []
    if len(labels) * sum(len(first.prompt) for first in firsts) > MAX_LABEL_TOKENS:
        raise RequestError(
            f"With logprobs, the labels times the prompts' tokens may be at most {MAX_LABEL_TOKENS:,}.", "logprobs"
        )
    encoded = [tuple(ids) for ids in assets.tokenizer.encode_batch(labels)]
    in_order = sorted(encoded)
    beginnings = {ids for ids, following in pairwise(in_order) if following[: len(ids)] == ids}
    eos = assets.tokenizer.eos_id
    end = sorted(assets.end_ids)[:1] if eos is None else [eos]
    return [
        replace(
            first,
            prompt=[*first.prompt, *ids, *(end if ids in beginnings else ())],
            max_tokens=0,
            logprobs=None,
            score_from=len(first.prompt),
            constraint=None,
            choice=1,  # it waits for the first choice to read the prompt
        )
        for first in firsts
        for ids in encoded
    ]
