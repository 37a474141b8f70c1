"""Client libraries against a running server: `python other_clients.py URL KEY`.

It imports nothing of ours, so it can run in an environment of its own.
"""

import os
import sys

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LANGSMITH_TRACING": "false"}

import pydantic

HELLO = [{"role": "system", "content": "Kısa yaz."}, {"role": "user", "content": "Selam"}]
ROOMY = {"max_tokens": 200, "model": "agent", "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
TOO_LONG = [{"role": "user", "content": "söz " * 10_000}]


class Weather(pydantic.BaseModel):
    """Whether it rains."""

    rain: bool


def langchain(url, key):
    from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings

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
    agent = ChatOpenAI(**settings | ROOMY).bind_tools([Weather], tool_choice="any", parallel_tool_calls=False)
    first, *rest = agent.stream(HELLO)
    assert sum(rest, first).tool_calls[0]["args"] == agent.invoke(HELLO).tool_calls[0]["args"]
    embeddings = OpenAIEmbeddings(base_url=url, api_key=key, model="embed", check_embedding_ctx_length=False)
    assert len(embeddings.embed_documents(["su", "ev"])) == 2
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


def instructor(url, key):
    import instructor
    import openai

    client = openai.OpenAI(base_url=url, api_key=key)
    for mode in (instructor.Mode.TOOLS, instructor.Mode.JSON_SCHEMA):
        reply = instructor.from_openai(client, mode=mode).create(response_model=Weather, messages=HELLO[:], **ROOMY)
        assert isinstance(reply, Weather)


def pydantic_ai(url, key):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    settings = {"temperature": 0, "extra_body": ROOMY["extra_body"], "parallel_tool_calls": False}
    for kind in (OpenAIChatModel, OpenAIResponsesModel):
        model = kind("agent", provider=OpenAIProvider(base_url=url, api_key=key))
        agent = Agent(model, output_type=Weather, model_settings=settings)
        first = agent.run_sync("Selam")
        assert isinstance(agent.run_sync("yarın?", message_history=first.all_messages()).output, Weather)


if __name__ == "__main__":
    for check in (langchain, litellm, instructor, pydantic_ai):
        check(*sys.argv[1:])
