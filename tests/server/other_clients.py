"""LangChain and LiteLLM against a running server: `python other_clients.py NAME URL KEY`.

It imports nothing of ours, so it can run in an environment of its own.
"""

import os
import sys

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LANGSMITH_TRACING": "false"}

import pydantic

HELLO = [{"role": "system", "content": "Kısa yaz."}, {"role": "user", "content": "Selam"}]
TOO_LONG = [{"role": "user", "content": "söz " * 10_000}]


class Weather(pydantic.BaseModel):
    """Whether it rains."""

    rain: bool


def langchain(url, key):
    from langchain_openai import ChatOpenAI, OpenAI

    settings = {"base_url": url, "api_key": key, "model": "papagan", "temperature": 0, "max_tokens": 24}
    expected = ChatOpenAI(**settings).invoke(HELLO)
    assert expected.text and expected.usage_metadata["output_tokens"] > 0
    for responses in (False, True):
        chat = ChatOpenAI(**settings, use_responses_api=responses, stream_usage=True)
        first, *rest = chat.stream(HELLO)
        streamed = sum(rest, first)
        assert streamed.text == chat.bind_tools([Weather]).invoke(HELLO).text == expected.text
        assert streamed.usage_metadata["total_tokens"] == expected.usage_metadata["total_tokens"]
        assert chat.invoke([*HELLO, streamed, ("user", "nasılsın")]).text
        assert isinstance(chat.with_structured_output(Weather).invoke(HELLO), Weather)
    completions = OpenAI(**settings)
    assert completions.batch(["bugün", "hava"])[0] == "".join(completions.stream("bugün"))


def litellm(url, key):
    import litellm

    settings = {"api_base": url, "api_key": key, "model": "openai/papagan", "temperature": 0}
    expected = litellm.completion(messages=HELLO, max_tokens=24, **settings).choices[0].message.content
    chunks = litellm.completion(messages=HELLO, max_tokens=24, stream=True, **settings)
    assert expected and "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert litellm.responses(input=HELLO, max_output_tokens=24, **settings).output_text == expected
    reply = litellm.completion(messages=HELLO, response_format=Weather, **settings)
    Weather.model_validate_json(reply.choices[0].message.content)
    try:
        litellm.completion(messages=TOO_LONG, **settings)
    except litellm.ContextWindowExceededError:
        return
    raise AssertionError("LiteLLM did not recognise the overflow")


if __name__ == "__main__":
    name, url, key = sys.argv[1:]
    {"langchain_openai": langchain, "litellm": litellm}[name](url, key)
