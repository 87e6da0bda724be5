import asyncio
import json
import os

import openai
import pytest

from allroads import InputError
from tests.support import Say, chain, config_for, fail, tool_call, user

every_way = pytest.mark.parametrize("awaited", [False, True])
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def litellm():
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    import litellm

    return litellm


@pytest.fixture
def ask(litellm, upstream, tmp_path, monkeypatch):
    """Gives the reply, or the list of chunks."""
    from allroads.litellm_provider import Provider

    handler = Provider(config_for(upstream, tmp_path))
    monkeypatch.setattr(litellm, "custom_provider_map", [{"provider": "allroads", "custom_handler": handler}])
    litellm.utils.custom_llm_setup()

    def call(awaited=True, stream=False, model="auto", **parameters):
        arguments = {"model": f"allroads/{model}", "messages": user(), "stream": stream, **parameters}

        async def call_awaited():
            reply = await litellm.acompletion(**arguments)
            return [chunk async for chunk in reply] if stream else reply

        if awaited:
            return asyncio.run(call_awaited())
        reply = litellm.completion(**arguments)
        return list(reply) if stream else reply

    return call


@every_way
def test_a_reply_has_its_report_and_the_cost_of_all_calls(upstream, ask, awaited):
    upstream.script("small", Say(chain(18), message={"reasoning": "Six threes."}))
    ask(awaited)
    reply = ask(awaited, extra_body={"allroads": {"samples": 2}})

    message = reply.choices[0].message
    assert (message.content, message.reasoning_content) == (chain(18), "Six threes.")
    assert (reply.allroads["action"], reply.allroads["samples"]) == ("accept", 2)
    assert reply.usage.total_tokens == 30
    assert reply._hidden_params["response_cost"] == pytest.approx(60e-6)


@every_way
def test_a_stream_ends_with_report_usage_and_cost(upstream, ask, awaited):
    upstream.script("small", chain(1), chain(2), chain(3)).script("large", Say(chain(18), finish="length"))
    chunks = ask(awaited, stream=True, stream_options={"include_usage": True})

    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices) == chain(18)
    assert [c.choices[0].finish_reason for c in chunks if c.choices and c.choices[0].finish_reason] == [
        "length"
    ]
    assert [chunk.allroads["action"] for chunk in chunks if hasattr(chunk, "allroads")] == ["escalate"]
    assert (chunks[-1].usage.total_tokens, chunks[-1].usage.cost) == (30, pytest.approx(690e-6))


@both_ways
def test_tool_calls_arrive_whole(litellm, upstream, ask, stream):
    calls = [tool_call("eggs", '{"boxes": 3}'), tool_call("hens", '{"coop": 1}')]
    upstream.script("small", Say(finish="tool_calls", message={"tool_calls": calls}))
    tools = [{"type": "function", "function": {"name": name}} for name in ("eggs", "hens")]
    reply = ask(stream=stream, tools=tools)
    (choice,) = (litellm.stream_chunk_builder(reply) if stream else reply).choices

    assert upstream.bodies("small")[0]["tools"] == tools
    assert choice.finish_reason == "tool_calls"
    assert [(c.id, c.function.arguments) for c in choice.message.tool_calls] == [
        (call["id"], call["function"]["arguments"]) for call in calls
    ]


@both_ways
@pytest.mark.parametrize("status", [400, 413, 429, 503, 504])
def test_errors_keep_their_status_and_retry_after(upstream, ask, stream, status):
    upstream.script("large", fail(status, headers={"retry-after": "30"}))
    with pytest.raises(openai.APIError, match="scripted failure") as raised:
        ask(stream=stream, model="large")

    error = getattr(raised.value, "original_exception", None) or raised.value
    assert (error.status_code, error.headers["retry-after"]) == (status, "30")
    assert len(upstream.received) == 1


def test_a_client_chooses_no_address_or_credential(upstream, ask):
    upstream.script("large", "Fine.")
    elsewhere = {"api_base": f"{upstream.url}/elsewhere", "api_key": "theirs"}
    ask(
        model="large",
        **elsewhere,
        extra_headers={"x-key": "theirs"},
        extra_body=elsewhere | {"model": "small"},
    )

    (call,) = upstream.received
    assert call.body == {"model": "large", "messages": user()}
    assert "theirs" not in str(call.headers)


def test_the_handler_reads_its_config_from_the_environment(litellm, upstream, tmp_path, monkeypatch):
    from allroads import litellm_provider

    monkeypatch.delenv("ALLROADS_CONFIG", raising=False)
    with pytest.raises(InputError, match="ALLROADS_CONFIG"):
        _ = litellm_provider.handler
    (tmp_path / "allroads.yaml").write_text(json.dumps(config_for(upstream, tmp_path)))
    monkeypatch.setenv("ALLROADS_CONFIG", str(tmp_path / "allroads.yaml"))
    assert isinstance(litellm_provider.handler, litellm.CustomLLM)
    del litellm_provider.handler
