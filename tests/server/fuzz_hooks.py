"""For schemathesis. Left to chance, nearly every request is refused at the door; this lets half go further."""

import zlib

import schemathesis

KEPT = ("stream", "stream_options", "temperature", "top_p", "seed", "stop", "n", "echo", "user")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


@schemathesis.hook
def before_call(context, case, kwargs):
    if not isinstance(case.body, dict) or not case.path.startswith("/v1/"):
        return
    # Long answers find nothing that short ones do not, and take minutes.
    body = case.body | {cap: 2 for cap in CAPS if case.body.get(cap) in (None, -1)}
    for name in ("n", *CAPS):
        if isinstance(body.get(name), int) and body[name] > 2 and (name != "n" or body[name] <= 128):
            body[name] = 2
    if zlib.crc32(ascii(body).encode()) % 2:
        text = ascii(case.body)[:20]
        body = {name: value for name, value in body.items() if name in KEPT} | {"max_tokens": 2}
        own = {"/v1/completions": {"prompt": text}, "/v1/rerank": {"query": text, "documents": [text]}}
        body |= own.get(case.path, {"input": text, "messages": [{"role": "user", "content": text}]})
    case.body = body
