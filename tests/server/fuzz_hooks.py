"""For schemathesis. Left to chance, nearly every request is refused at the door; this lets half go further."""

import zlib

import schemathesis

REFUSED = (
    *("model", "tool_choice", "function_call", "audio", "modalities", "moderation", "web_search_options", "suffix"),
    *("best_of", "previous_response_id", "conversation", "background", "context_management"),
)


@schemathesis.hook
def before_call(context, case, kwargs):
    if not isinstance(case.body, dict) or not case.path.startswith("/v1/"):
        return
    body = case.body | {cap: 2 for cap in ("max_tokens", "max_output_tokens") if case.body.get(cap) is None}
    for name in ("n", "max_tokens", "max_completion_tokens", "max_output_tokens"):
        # Long answers find nothing that short ones do not, and take minutes.
        if isinstance(body.get(name), int) and body[name] > 2 and (name != "n" or body[name] <= 128):
            body[name] = 2
    if zlib.crc32(ascii(body).encode()) % 2:
        text = ascii(case.body)[:20]
        turns = {"prompt": None, "input": text, "messages": [{"role": "user", "content": text}]}
        body = {name: value for name, value in body.items() if name not in REFUSED}
        body |= {"prompt": text} if case.path == "/v1/completions" else turns
    case.body = body
