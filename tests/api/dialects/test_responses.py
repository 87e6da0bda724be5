import json
import threading
import typing

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.support import QUESTION, STALL, Say, chain, fail, tool_call, user, wait_for

EVENT_TYPES = {
    typing.get_args(kind.model_fields["type"].annotation)[0]: kind
    for kind in typing.get_args(typing.get_args(ResponseStreamEvent)[0])
}
EGGS = {"type": "function", "name": "eggs", "parameters": {"type": "object"}}
both_ways = pytest.mark.parametrize("stream", [False, True])


def post(proxy, **body):
    return proxy.send("/v1/responses", {"model": "auto", "input": QUESTION, **body})


def events_of(reply):
    """Checked against the SDK's types, for their order, and for their `event:` lines."""
    events = reply.events
    for event in events:
        EVENT_TYPES[event["type"]].model_validate_json(json.dumps(event), strict=True)
    named = [line[7:] for line in reply.text.split("\n") if line.startswith("event: ")]
    assert named == [event["type"] for event in events]
    assert named[:2] == ["response.created", "response.in_progress"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def respond(proxy, stream=False, **body):
    reply = post(proxy, stream=stream, **body)
    assert reply.status == 200, reply.text
    if not stream:
        Response.model_validate_json(reply.text, strict=True)
        return reply.json
    events = events_of(reply)
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status']}"
    done = {e["output_index"]: e["item"] for e in events if e["type"] == "response.output_item.done"}
    assert done == dict(enumerate(final["output"]))
    for item in final["output"]:
        written = "".join(e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"])
        part = item["content"][0] if "content" in item else item
        if item["type"] != "tool_search_call":
            assert written == next(part[k] for k in ("text", "refusal", "arguments", "input") if k in part)
    return final


def calling(*calls, content=None):
    return Say(content, finish="tool_calls", message={"tool_calls": list(calls)})


def deltas(*parts, finish="tool_calls"):
    chunks = [{"choices": [{"delta": part}]} for part in parts] + [{"choices": [{"finish_reason": finish}]}]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return Say(body=body.encode(), headers={"content-type": "text/event-stream"})


@both_ways
def test_an_answer_comes_with_reasoning_usage_and_report(upstream, serve, stream):
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 7},
    }
    upstream.script("small", Say(chain(18), message={"reasoning_content": "Six threes."}, usage=usage))
    response = respond(serve(), stream, metadata={"job": "7"})

    thought, message = response["output"]
    assert thought["content"] == [{"type": "reasoning_text", "text": "Six threes."}]
    assert message["content"][0]["text"] == chain(18)
    assert (response["status"], response["model"], response["store"]) == ("completed", "small", False)
    assert response["metadata"] == {"job": "7"}
    assert response["usage"] == {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 7},
        "total_tokens": 30,
        "cost": 90e-6,
    }
    assert (response["allroads"]["action"], response["allroads"]["answer"]) == ("accept", "18")


@both_ways
def test_overrides_apply_and_headers_report(upstream, serve, stream):
    upstream.script("small", chain(18))
    assert post(serve(), stream=stream, allroads={"samples": 2}).headers["x-allroads-samples"] == "2"
    assert len(upstream.bodies("small")) == 2


def test_parameters_and_content_take_their_chat_form(upstream, serve):
    upstream.script("large", "A cat.")
    parts = [
        {"type": "input_text", "text": "What is it?"},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"},
        {"type": "input_file", "file_data": "data:application/pdf;base64,AAAA", "filename": "a.pdf"},
    ]
    respond(
        serve(),
        instructions="Be brief.",
        input=[
            {"role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]},
            {"role": "user", "content": "Hello"},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]},
            {"role": "user", "content": parts},
        ],
        max_output_tokens=50,
        temperature=1,
        reasoning={"effort": "low", "summary": "auto"},
        text={"verbosity": "low", "format": None},
        tools=[],
        tool_choice="auto",
        previous_response_id=None,
        background=False,
        api_key="never forwarded",
    )

    assert upstream.bodies("large") == [
        {
            "model": "large",
            "messages": [
                {"role": "system", "content": "Be brief.\n\nBe kind."},
                {"role": "user", "content": "Hello"},
                {"role": "assistant", "content": "Hi"},
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "What is it?"},
                        {"type": "image_url", "image_url": {"url": parts[1]["image_url"], "detail": "low"}},
                        {"type": "file", "file": {"file_data": parts[2]["file_data"], "filename": "a.pdf"}},
                    ],
                },
            ],
            "max_tokens": 50,
            "temperature": 1,
            "reasoning_effort": "low",
            "verbosity": "low",
        }
    ]


@both_ways
@pytest.mark.parametrize("model", ["auto", "small"])
def test_a_tool_loop_carries_on_through_the_sdk(upstream, serve, stream, model):
    calls = [tool_call("eggs", '{"boxes": 3}'), tool_call("eggs", '{"boxes": 1}', id="call_2")]
    upstream.script(
        "small", lambda body: chain(18) if len(body["messages"]) > 1 else calling(*calls, content="Looking.")
    )
    client = serve().client

    def turn(items):
        if not stream:
            return client.responses.create(model=model, input=items, tools=[EGGS])
        with client.responses.stream(model=model, input=items, tools=[EGGS]) as events:
            return events.get_final_response()

    first = turn(user())
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "6"} for c in first.output[1:]
    ]

    assert turn([*user(), *first.output, *results]).output_text == chain(18)
    sent = upstream.bodies("small")[-1]
    assert sent["tools"] == [
        {"type": "function", "function": {"name": "eggs", "parameters": {"type": "object"}}}
    ]
    assert sent["messages"] == [
        *user(),
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": call["id"], "content": "6"} for call in calls),
    ]


@both_ways
def test_codex_tools_go_out_as_functions_and_come_back_as_they_were(upstream, serve, stream):
    tools = [
        {"type": "namespace", "name": "farm", "description": "", "tools": [EGGS]},
        {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "syntax": "lark", "definition": "a: b"},
        },
        {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
        {"type": "web_search", "external_web_access": False},
    ]
    calls = [
        tool_call("farm__eggs", '{"boxes":3}', extra_content={"google": {"thought_signature": "abc"}}),
        tool_call("patch", '{"input":"+ a\\n"}'),
        tool_call("tool_search", '{"query":"hens"}'),
    ]
    upstream.script("large", calling(*calls), "Done.")
    proxy = serve()
    grouped, custom, search = output = respond(proxy, stream, model="large", tools=tools)["output"]

    offered = [tool["function"] for tool in upstream.bodies("large")[0]["tools"]]
    assert [function["name"] for function in offered] == ["farm__eggs", "patch", "tool_search"]
    assert "a: b" in offered[1]["description"]
    assert (grouped["type"], grouped["namespace"], grouped["name"]) == ("function_call", "farm", "eggs")
    assert (custom["type"], custom["input"]) == ("custom_tool_call", "+ a\n")
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"query": "hens"})

    picture = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    results = [
        {"type": "function_call_output", "call_id": grouped["call_id"], "output": [picture]},
        {"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "ok"},
        {"type": "tool_search_output", "call_id": search["call_id"], "tools": [EGGS | {"name": "hens"}]},
    ]
    respond(proxy, stream, model="large", tools=tools, input=[*user(), *output, *results])

    sent = upstream.bodies("large")[1]
    assert sent["messages"][1]["tool_calls"] == calls
    assert [message["role"] for message in sent["messages"][2:]] == ["tool", "tool", "tool", "user"]
    assert sent["messages"][-1]["content"] == [
        {"type": "image_url", "image_url": {"url": picture["image_url"]}}
    ]
    assert sent["tools"][-1]["function"]["name"] == "hens"


def test_a_long_namespaced_name_fits_the_chat_limit(upstream, serve):
    upstream.script("large", lambda body: calling(tool_call(body["tools"][0]["function"]["name"], "{}")))
    tools = [{"type": "namespace", "name": "n" * 64, "description": "", "tools": [EGGS]}]
    (call,) = respond(serve(), model="large", tools=tools)["output"]

    assert len(upstream.bodies("large")[0]["tools"][0]["function"]["name"]) == 64
    assert (call["namespace"], call["name"]) == ("n" * 64, "eggs")


def test_tool_choice_names_or_narrows_the_tools(upstream, serve):
    upstream.script("large", "Fine.")
    proxy, tools, hens = serve(), [EGGS, EGGS | {"name": "hens"}], {"type": "function", "name": "hens"}
    for choice in (hens, {"type": "allowed_tools", "mode": "required", "tools": [hens]}):
        respond(proxy, model="large", tools=tools, tool_choice=choice)

    named, narrowed = upstream.bodies("large")
    assert named["tool_choice"] == {"type": "function", "function": {"name": "hens"}}
    assert (narrowed["tool_choice"], narrowed["tools"]) == ("required", named["tools"][1:])


def test_split_interleaved_and_bare_calls_are_put_together(upstream, serve):
    def piece(index, **function):
        return {"tool_calls": [{"index": index, "function": function}]}

    pieces = [piece(0, name="eg"), piece(0, name="gs"), piece(0, arguments='{"a"'), piece(1, name="hens")]
    upstream.script("large", deltas(*pieces, piece(0, arguments=":1}")))
    output = respond(serve(), True, model="large", tools=[EGGS])["output"]

    assert [(call["name"], call["arguments"]) for call in output] == [("eggs", '{"a":1}'), ("hens", "{}")]
    assert len({call["call_id"] for call in output}) == 2


@both_ways
def test_structured_output_is_voted_on_and_parsed(upstream, serve, stream):
    class Count(pydantic.BaseModel):
        eggs: int

    upstream.script("small", '{"eggs": 17}', '{"eggs": 18}', '{ "eggs":18 }')
    responses, asked = serve().client.responses, {"model": "auto", "input": QUESTION, "text_format": Count}
    if stream:
        with responses.stream(**asked) as events:
            response = events.get_final_response()
    else:
        response = responses.parse(**asked)

    assert response.output_parsed == Count(eggs=18)
    form = upstream.bodies("small")[0]["response_format"]["json_schema"]
    assert (form["name"], form["strict"], form["schema"]["required"]) == ("Count", True, ["eggs"])


@both_ways
@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter",) * 2])
def test_a_cut_reply_is_incomplete(upstream, serve, stream, finish, reason):
    upstream.script("large", Say("Each box", finish=finish))
    response = respond(serve(), stream, model="large", max_output_tokens=2)

    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": reason})
    assert response["output"][0]["status"] == "incomplete"


@both_ways
def test_refusals_and_empty_replies_are_messages(upstream, serve, stream):
    upstream.script("large", Say(message={"refusal": "No."}), Say(""))
    proxy = serve()

    assert respond(proxy, stream, model="large")["output"][0]["content"] == [
        {"type": "refusal", "refusal": "No."}
    ]
    assert respond(proxy, stream, model="large")["output"][0]["content"][0]["text"] == ""


def test_logprobs_come_when_asked_for(upstream, serve):
    token = {"token": "Hi", "logprob": -0.5, "bytes": None, "top_logprobs": []}
    upstream.script(
        "large", Say(body={"choices": [{"message": {"content": "Hi"}, "logprobs": {"content": [token]}}]})
    )
    response = respond(serve(), model="large", include=["message.output_text.logprobs"])

    assert upstream.bodies("large")[0]["logprobs"] is True
    assert response["output"][0]["content"][0]["logprobs"] == [token | {"bytes": []}]


def test_what_cannot_be_served_is_refused_by_name(upstream, serve):
    proxy, deep = serve(), {}
    for _ in range(300):
        deep = {"a": deep}
    stored = [{"role": "user", "content": [{"type": "input_image", "file_id": "file_1"}]}]
    for body, param, words in [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "whole conversation"),
        ({"background": True}, "background", "stores no"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "stores no"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "Item references"),
        ({"input": [{"id": "msg_1"}]}, "input[0]", "Item references"),
        ({"input": [{"type": "web_search_call"}]}, "input[0]", "web_search_call"),
        ({"input": stored}, "input[0].content[0]", "no files"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0]", "role"),
        ({"input": None}, "input", "required"),
        ({"input": 7}, "input", "list"),
        ({"tools": [EGGS, {"type": "web_search"}]}, "tools[1]", "hosted"),
        ({"tools": [{"type": "mcp", "server_label": "a"}]}, "tools[0]", "hosted"),
        ({"tools": [{"type": "function", "function": {"name": "eggs"}}]}, "tools[0]", "name: is required"),
        ({"tools": [EGGS | {"parameters": deep}]}, None, "nested"),
        ({"tool_choice": {"type": "function", "name": "eggs"}}, "tool_choice", "not in `tools`"),
        ({"tool_choice": "required"}, "tool_choice", "no tool"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "schema"),
        ({"max_output_tokens": 0}, "max_output_tokens", "greater"),
    ]:
        reply = post(proxy, stream=True, **body)
        assert (reply.status, reply.json["error"]["param"]) == (400, param), body
        assert words in reply.json["error"]["message"]
    assert not upstream.received


def test_a_wrong_value_anywhere_is_never_a_server_error(upstream, serve):
    def spoiled(value):
        yield from (None, 1, "x", [], [1], {}, {"type": []})
        places = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        for place in places:
            for wrong in spoiled(value[place]):
                copy = value.copy()
                copy[place] = wrong
                yield copy

    upstream.script("large", "Fine.")
    proxy = serve()
    good = {
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]},
            {"type": "function_call", "call_id": "c", "name": "eggs", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "6"},
        ],
        "tools": [{"type": "namespace", "name": "farm", "tools": [EGGS]}, EGGS],
        "tool_choice": {"type": "allowed_tools", "tools": [{"name": "eggs"}]},
        "text": {"format": {"type": "json_schema", "schema": {}}},
    }
    statuses = {
        post(proxy, **body | {"model": "large"}).status for body in spoiled(good) if type(body) is dict
    }
    assert statuses == {200, 400}


def test_keys_are_checked(serve):
    assert post(serve(server={"api_keys": ["secret"]})).status == 401


@both_ways
def test_an_early_failure_keeps_its_status(upstream, serve, stream):
    upstream.script("large", fail(429, headers={"retry-after": "30"}), fail(400, param="messages"))
    proxy = serve()
    limited, refused = (post(proxy, model="large", stream=stream) for _ in range(2))

    assert (limited.status, limited.headers["retry-after"]) == (429, "30")
    assert (refused.status, refused.json["error"]["param"]) == (400, "input")


def test_a_stream_that_breaks_off_fails_and_keeps_its_text(upstream, serve):
    upstream.script("large", Say("one two three four", cut_after=3))
    proxy = serve()
    *_, error, failed = events_of(post(proxy, model="large", stream=True))

    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert failed["response"]["error"]["code"] == "server_error"
    (message,) = failed["response"]["output"]
    assert (message["status"], message["content"][0]["text"]) == ("incomplete", "one two")
    with pytest.raises(openai.APIError, match="broke off"):
        list(proxy.client.responses.create(model="large", input=QUESTION, stream=True))


def test_keep_alives_precede_a_slow_answer_or_failure(upstream, serve):
    upstream.script("small", Say(chain(18), delay=0.5))
    upstream.script("large", Say(status=400, body={"error": {"message": "no"}}, delay=0.5))
    proxy = serve(server={"keep_alive_seconds": 0.05})
    with proxy.client.responses.stream(model="auto", input=QUESTION) as events:
        assert events.get_final_response().output_text == chain(18)

    late = post(proxy, model="large", stream=True)
    assert late.text.startswith(": keep-alive\n")
    assert events_of(late)[-1]["response"]["error"]["code"] == "invalid_prompt"


def test_the_large_model_streams_live_and_a_hang_up_stops_it(upstream, serve):
    upstream.script("small", chain(1), chain(2), chain(3))
    upstream.script("large", Say("Eighteen eggs.", gate=threading.Event()))
    with serve().client.responses.create(model="auto", input=QUESTION, stream=True) as events:
        assert next(e.delta for e in events if e.type == "response.output_text.delta") == "Eighteen"
    wait_for(lambda: upstream.received[-1].cancelled)


@both_ways
def test_a_hang_up_cancels_the_samples(upstream, serve, stream):
    upstream.script("small", STALL)
    with pytest.raises(openai.APITimeoutError):
        serve().client.responses.create(model="auto", input=QUESTION, stream=stream, timeout=1)
    wait_for(lambda: [call.cancelled for call in upstream.received] == [True] * 3)


def test_a_context_overflow_keeps_its_code_in_a_stream(upstream, serve):
    refusal = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}
    upstream.script("large", Say(status=400, body=refusal, delay=0.5))
    proxy = serve(server={"keep_alive_seconds": 0.1})
    events = proxy.send("/v1/responses", {"model": "large", "input": "Hi", "stream": True}).events
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
