"""For schemathesis. Left to chance, nearly every request is refused at the door; this lets half go further."""

import zlib

import schemathesis

REFUSED = (
    *("model", "tool_choice", "function_call", "audio", "modalities", "moderation", "web_search_options", "suffix"),
    *("best_of", "previous_response_id", "conversation", "background", "context_management"),
)


@schemathesis.hook
def before_call(context, case, kwargs):
    if not isinstance(case.body, dict) or not case.path.startswith("/v1/") or zlib.crc32(ascii(case.body).encode()) % 2:
        return
    text = repr(case.body)[:20]
    if case.path == "/v1/completions":
        good = {"prompt": text}
    else:
        good = {"prompt": None, "input": text, "messages": [{"role": "user", "content": text}]}
    caps = {"max_tokens": 4, "max_output_tokens": 4}
    case.body = caps | {name: value for name, value in case.body.items() if name not in REFUSED} | good
