"""The share of right tool calls on 50 model-written tasks, for Papağan and llama-server on the same GGUF.

    python bench/tools.py MODEL.gguf [--servers papagan llama-server llama-server-with-our-prompt] [--show]

An answer is right if it makes exactly the expected calls with the expected arguments, in any order and letter case.
Five tasks need two calls, and five need none. Decoding is greedy and `tool_choice` is `auto`.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import yaml
from servers import LLAMA_SERVER, THREADS, papagan, running

from papagan.formats.assets import read_assets

SERVERS = ("papagan", "llama-server", "llama-server-with-our-prompt")
CLIENTS = 10


def tool(name, description, parameters):
    kinds = {
        key: {"type": "string", "enum": kind} if isinstance(kind, list) else {"type": kind}
        for key, kind in parameters.items()
    }
    schema = {"type": "object", "properties": kinds, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def comparable(calls):
    def plain(value):
        return value.lower() if isinstance(value, str) else float(value) if type(value) is int else value

    return sorted(repr((name, sorted((key, plain(value)) for key, value in given.items()))) for name, given in calls)


def ask(url, tools, request, most=80):
    """The calls, or None for a failed request or broken arguments, and the text."""
    body = {"messages": [{"role": "user", "content": request}], "tools": tools, "temperature": 0, "max_tokens": most}
    response = httpx.post(f"{url}/chat/completions", json=body, timeout=1800)
    if not response.is_success:
        return None, response.text
    message = response.json()["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    try:
        return [(each["name"], dict(json.loads(each["arguments"]))) for each in functions], message["content"]
    except (ValueError, TypeError):
        return None, str(functions)


def score(url, groups, show):
    right, broken = {0: [], 1: [], 2: []}, 0
    for group in groups:
        tools = [tool(name, *details) for name, details in group["tools"].items()]
        ask(url, tools, "Hello", most=1)  # so that the others find the tools in the cache
        with ThreadPoolExecutor(CLIENTS) as clients:
            answers = list(clients.map(partial(ask, url, tools), [task[0] for task in group["tasks"]]))
        for (request, *expected), (calls, text) in zip(group["tasks"], answers, strict=True):
            correct = calls is not None and comparable(calls) == comparable(expected)
            right[len(expected)].append(correct)
            broken += calls is None
            if show and not correct:
                print(f"  {request} -> {calls} {text!r:.120}", flush=True)
    parts = ", ".join(f"{count} calls {sum(marks)}/{len(marks)}" for count, marks in right.items())
    return f"{sum(map(sum, right.values()))} of {sum(map(len, right.values()))} right ({parts}), {broken} broken"


def start(name, gguf, scratch):
    if name == "papagan":
        return papagan(gguf, "--max-context", 1024)
    options = ["--jinja", "--kv-unified", "--parallel", CLIENTS, "--ctx-size", CLIENTS * 512, "--threads", THREADS]
    if name == "llama-server-with-our-prompt":
        (scratch / "tools.jinja").write_text(read_assets(gguf).template.with_tools().source, encoding="utf-8")
        options += ["--chat-template-file", scratch / "tools.jinja"]
    return running(LLAMA_SERVER, "--model", gguf, *options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    parser.add_argument("--show", action="store_true", help="print the wrong answers")
    options = parser.parse_args()
    groups = yaml.safe_load(Path(__file__).with_name("tool_tasks.yaml").read_text("utf-8"))
    for name in options.servers:
        with tempfile.TemporaryDirectory() as scratch, start(name, options.gguf, Path(scratch)) as server:
            print(f"{name}: {score(server.url, groups, options.show)}", flush=True)


if __name__ == "__main__":
    main()
