import json

import pydantic
import pytest

from tests.support import QUESTION, Say, chain, completion, fail, tool_call, user

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("add", "ask")
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SIGNATURE = {"extra_content": {"google": {"thought_signature": "opaque"}}}


def calling(*calls):
    return Say(finish="tool_calls", message={"tool_calls": list(calls)})


def with_choices(*texts):
    choices = [{**completion(Say(text))["choices"][0], "index": i} for i, text in enumerate(texts)]
    return Say(body=completion(Say()) | {"choices": choices})


class Total(pydantic.BaseModel):
    note: str
    eggs: int


def test_tool_calls_vote_on_name_and_canonical_arguments(upstream, serve):
    upstream.script(
        "small",
        calling(tool_call("add", '{"a": 1, "b": 2.0}'), tool_call("ask", "")),
        calling(tool_call("add", '{"b":2,"a":1}'), tool_call("ask", "{}")),
        calling(tool_call("add", '{"a": 1, "b": "2"}'), tool_call("ask", "{}")),
    )
    reply = serve({"samples": {"min": 3, "max": 3}, "prompt": "steps"}).ask(tools=TOOLS)

    assert reply.allroads["answer"] == 'add({"a": 1, "b": 2}); ask({})'
    assert reply.allroads["confidence"] == pytest.approx(2 / 3)
    assert reply.choices[0].finish_reason == "tool_calls"
    assert upstream.bodies("small")[0]["messages"] == user()


@pytest.mark.parametrize(
    "sample", [calling(tool_call("add", '{"a": ')), calling(tool_call("invented", "{}")), chain(18)]
)
def test_a_sample_that_makes_no_proper_call_has_no_answer(upstream, serve, sample):
    upstream.script("small", sample).script("large", calling(tool_call("add", "{}")))
    assert serve().ask(tools=TOOLS, tool_choice="required").allroads["served_by"] == "large"


@pytest.mark.parametrize("model", ["auto", "large"])
def test_streamed_tool_calls_assemble_and_the_loop_carries_on(upstream, serve, model):
    def reply(body):
        is_first_turn = body["messages"][-1]["role"] == "user"
        return calling(tool_call("add", '{"a": 6}'), tool_call("ask", "{}")) if is_first_turn else chain(18)

    upstream.script("small", reply).script("large", reply)
    proxy = serve()
    with proxy.client.chat.completions.stream(model=model, messages=user(), tools=TOOLS) as stream:
        choice = stream.get_final_completion().choices[0]

    calls = [(call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls]
    assert calls == [("call_add", "add", '{"a": 6}'), ("call_ask", "ask", "{}")]
    assert choice.finish_reason == "tool_calls"

    called = {"role": "assistant", "content": None, "tool_calls": [tool_call("add", '{"a": 6}')]}
    history = [*user(), called, {"role": "tool", "tool_call_id": "call_add", "content": "18"}]
    assert proxy.ask(model=model, messages=history, tools=TOOLS).choices[0].message.content == chain(18)
    assert upstream.received[-1].body["messages"] == history


def test_a_signed_tool_loop_stays_with_its_model_and_others_never_see_the_signature(upstream, serve):
    upstream.script("small", calling(tool_call("add", "{}", **SIGNATURE))).script("large", chain(18))
    proxy = serve()
    called = proxy.chat(tools=TOOLS).json["choices"][0]["message"]
    history = [*user(), called, {"role": "tool", "tool_call_id": "call_add", "content": "18"}]

    upstream.script("small", fail(400))
    assert proxy.chat(messages=history, tools=TOOLS).json["allroads"]["served_by"] == "large"
    assert "opaque" in json.dumps(upstream.bodies("small")[-1])

    upstream.received.clear()
    proxy.chat(messages=[*history, *user("And in 4?")], tools=TOOLS)
    assert "opaque" not in json.dumps([call.body for call in upstream.received])


def test_the_response_format_reaches_every_stage(upstream, serve):
    replies = ('{"note": "a", "eggs": 1}', '{"eggs": 1, "note": "a"}', '{"note": "a", "eggs": 2}')
    upstream.script("small", *replies, '{"note": "a", "eggs": 3}').script(
        "large", '{"note": "b", "eggs": 18}'
    )
    reflect = {"below": 0.9, "escalate_unsupported": True}
    proxy = serve({"samples": {"min": 3, "max": 3}, "prompt": "steps", "escalate": None, "reflect": reflect})
    reply = proxy.client.chat.completions.parse(model="auto", messages=user(), response_format=Total)

    assert reply.choices[0].message.parsed == Total(note="b", eggs=18)
    assert [call.body["response_format"]["type"] for call in upstream.received] == ["json_schema"] * 5
    assert all(call.body["messages"][0]["content"] == QUESTION for call in upstream.received)


@pytest.mark.parametrize("broken", ['{"note": "c", "eggs": "18"}', '{"eggs": 18}', "The answer is 18."])
def test_chosen_fields_are_compared_and_a_broken_schema_has_no_answer(upstream, serve, broken):
    upstream.script("small", broken, '{"note": "a", "eggs": 18}', '{"note": "b", "eggs": 18}')
    proxy = serve({"samples": {"min": 3, "max": 3}, "json_fields": ["eggs"]})
    reply = proxy.client.chat.completions.parse(model="auto", messages=user(), response_format=Total)

    assert reply.choices[0].message.parsed.eggs == 18
    assert reply.allroads["confidence"] == pytest.approx(2 / 3)


def test_history_and_content_parts_go_upstream_intact(upstream, serve):
    upstream.script("small", chain(18))
    parts = [{"type": "text", "text": QUESTION, "cache_control": {"type": "ephemeral"}}]
    history = [
        {"role": "developer", "content": "Be brief."},
        *user("Hi"),
        {"role": "assistant"},
        *user(parts),
    ]

    assert serve().ask(messages=history).allroads["answer"] == "18"
    assert upstream.bodies("small")[0]["messages"] == history


@pytest.mark.parametrize(("sees", "action"), [("large", "bypass"), ("small", "accept")])
def test_an_image_anywhere_in_the_history_goes_to_a_model_that_declares_images(upstream, serve, sees, action):
    upstream.script(sees, chain(18))
    history = [*user([IMAGE]), {"role": "assistant", "content": "Eggs."}, *user()]
    report = serve(models={sees: {"images": True}}).ask(messages=history).allroads
    assert (report["action"], {call.body["model"] for call in upstream.received}) == (action, {sees})


def test_a_prompt_too_long_for_the_small_model_goes_to_the_large_one(upstream, serve):
    upstream.script("small", fail(400, "This model's maximum context length is 10 tokens")).script(
        "large", "Fine."
    )
    assert (
        serve(models={"small": {"context_tokens": 10}}).ask().allroads["reason"] == "the prompt is too long"
    )
    assert not upstream.bodies("small")
    assert serve().ask().allroads["served_by"] == "large"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("samples", [[chain(18)], [chain(1), chain(2), chain(3)]])
def test_n_gives_that_many_choices_whoever_answers(upstream, serve, samples, stream):
    upstream.script("small", *samples).script("large", chain(18))
    chat = serve().client.chat.completions
    if stream:
        with chat.stream(model="auto", messages=user(), n=4) as chunks:
            reply = chunks.get_final_completion()
    else:
        reply = chat.create(model="auto", messages=user(), n=4)

    assert [(c.index, c.message.content, c.finish_reason) for c in reply.choices] == [
        (i, chain(18), "stop") for i in range(4)
    ]


def test_native_n_is_one_call_topped_up_if_it_brings_too_few(upstream, serve):
    upstream.script("small", with_choices(chain(18), chain(18)), chain(18))
    report = serve(models={"small": {"native_n": True}}).ask().allroads

    assert [body.get("n") for body in upstream.bodies("small")] == [3, None]
    assert (report["samples"], report["confidence"], report["usage"]["total_tokens"]) == (3, 1, 60)


@pytest.mark.parametrize(
    "refusal",
    [fail(400, "'n' : number must be at most 1"), fail(500, "Only one completion choice is allowed")],
)
def test_a_refusal_of_n_is_remembered(upstream, serve, refusal):
    upstream.script("small", lambda body: refusal if "n" in body else chain(18))
    proxy = serve(models={"small": {"native_n": True}})
    assert proxy.ask().allroads["confidence"] == 1

    upstream.received.clear()
    proxy.ask()
    assert [body.get("n") for body in upstream.bodies("small")] == [None] * 3


def test_one_clients_error_about_a_choice_leaves_native_n_on(upstream, serve):
    refusal = fail(400, '"auto" tool choice requires --enable-auto-tool-choice')
    upstream.script("small", lambda body: refusal if "tools" in body else with_choices(*[chain(18)] * 3))
    proxy = serve(models={"small": {"native_n": True}})
    proxy.chat(tools=[{"type": "function", "function": {"name": "count"}}])

    upstream.received.clear()
    proxy.ask()
    assert [body.get("n") for body in upstream.bodies("small")] == [3]


def test_logprobs_and_usage_details_are_the_served_samples(upstream, serve):
    reply = completion(Say(chain(18)))
    logprobs = {
        "content": [{"token": "1", "logprob": -0.1, "bytes": None, "top_logprobs": []}],
        "refusal": None,
    }
    reply["choices"][0]["logprobs"] = logprobs
    reply["usage"] |= {
        "prompt_tokens_details": {"cached_tokens": 10},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    upstream.script("small", Say(body=reply))
    proxy = serve(models={"small": {"price": {"input": 1, "output": 1, "cached_input": 0}}})
    whole = proxy.chat(logprobs=True).json
    events = proxy.chat(logprobs=True, stream=True, stream_options={"include_usage": True}).events

    assert whole["choices"][0]["logprobs"] == events[1]["choices"][0]["logprobs"] == logprobs
    assert whole["usage"] == events[-1]["usage"] == reply["usage"] | {"cost": 60e-6}
    assert whole["allroads"]["cost_usd"] == pytest.approx(60e-6)


def test_usage_can_be_the_total_and_the_report_can_be_switched_off(upstream, serve):
    upstream.script("small", chain(18))
    reply = serve(server={"usage": "total", "report": False, "usage_cost": False}).chat()

    assert reply.json["usage"] == {"prompt_tokens": 30, "completion_tokens": 60, "total_tokens": 90}
    assert "allroads" not in reply.json
    assert reply.headers["x-allroads-confidence"] == "1.0"


def test_missing_usage_is_estimated(upstream, serve):
    upstream.script("large", Say(body={"choices": [{"message": {"content": "four" * 5}}]}))
    assert serve().ask("12345678", model="large").usage.total_tokens == 2 + 5


def test_a_reasoning_model_teaches_us_what_it_refuses(upstream, serve):
    def strict(body):
        if "max_tokens" in body:
            problem = (
                "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            )
            return fail(400, problem, param="max_tokens", code="unsupported_parameter")
        if "temperature" in body:
            return fail(400, "Unsupported value: 'temperature' does not support 0.8 with this model.")
        return chain(18)

    upstream.script("small", strict)
    proxy = serve()
    assert proxy.ask(max_tokens=900).allroads["confidence"] == 1

    upstream.received.clear()
    proxy.ask(max_tokens=900)
    assert [body["max_completion_tokens"] for body in upstream.bodies("small")] == [900] * 3


def test_one_clients_bad_value_teaches_us_nothing(upstream, serve):
    upstream.script("large", fail(400, "temperature must be at most 2", param="temperature"), "Hello.")
    proxy = serve()
    assert proxy.chat(model="large", temperature=9).status == 400
    proxy.chat(model="large", temperature=1)
    assert upstream.received[-1].body["temperature"] == 1


def test_an_error_that_quotes_the_request_teaches_us_nothing(upstream, serve):
    def picky(body):
        is_odd = "odd" in body["messages"][0]
        return fail(400, f"Extra inputs are not permitted: {body}") if is_odd else chain(18)

    upstream.script("small", picky).script("large", picky)
    proxy = serve()
    assert proxy.chat(messages=[{**user()[0], "odd": 1}], max_tokens=900).status == 400

    upstream.received.clear()
    proxy.ask(max_tokens=900)
    assert upstream.received[0].body.keys() >= {"temperature", "seed", "max_tokens"}


def test_an_empty_sample_is_not_one_of_n_choices(upstream, serve):
    upstream.script("small", "", chain(18))
    assert [choice.message.content for choice in serve().ask(n=3).choices] == [chain(18)] * 3


def test_a_function_with_a_malformed_name_was_never_offered(upstream, serve):
    upstream.script("small", Say(message={"function_call": {"name": "add"}})).script("large", "Hello.")
    assert serve().chat(functions=[{"name": []}]).json["allroads"]["action"] == "escalate"


def test_quirks_can_be_declared(upstream, serve):
    upstream.script("large", "Hello.")
    quirks = {
        "drop_params": "seed",
        "token_limit_param": "max_tokens",
        "params": {"top_k": 5, "max_tokens": 1},
    }
    serve(models={"large": quirks}).ask(model="large", seed=1, max_completion_tokens=9)
    assert upstream.received[0].body == {"model": "large", "messages": user(), "top_k": 5, "max_tokens": 9}


@pytest.mark.parametrize(
    ("question", "headers", "expected"),
    [
        ("### Task:\nGenerate a concise, 3-5 word title with an emoji", {}, ("bypass", "small")),
        ("### Task:\nRespond to the user query using the provided context", {}, ("accept", "small")),
        ("Draft a CONTRACT.", {"X-Team": "legal"}, ("bypass", "large")),
        ("Draft a CONTRACT.", {"X-Team": "sales"}, ("accept", "small")),
    ],
)
def test_bypass_rules(upstream, serve, question, headers, expected):
    upstream.script("small", chain(18)).script("large", chain(18))
    rules = ["Open WebUI", {"contains": "CONTRACT", "header": {"X-Team": "legal"}, "to": "large"}]
    proxy = serve(route={"bypass": rules})
    report = proxy.chat(messages=user(question), headers=headers).json["allroads"]

    assert (report["action"], report["served_by"]) == expected
    assert len(proxy.app.state.engine.store.history("auto").window("confidence")) == (expected[0] == "accept")


def test_embeddings_pass_through(upstream, serve):
    vectors = {
        "object": "list",
        "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}],
        "model": "e",
        "usage": {"prompt_tokens": 2, "total_tokens": 2},
    }
    upstream.script("embedder", Say(body=vectors))
    reply = serve(models={"embedder": {}}).send(
        "/v1/embeddings", {"model": "embedder", "input": ["a"], "api_base": "x"}
    )
    assert (reply.json, upstream.received[0].body) == (vectors, {"model": "embedder", "input": ["a"]})


def test_long_identical_samples_show_in_a_metric(upstream, serve):
    upstream.script("small", " ".join(f"Box {n} holds 6." for n in range(20)) + "\nThe answer is 18.")
    proxy = serve(models={"small": {"headers": {"Cache-Control": "no-cache"}}})
    proxy.ask()

    assert 'allroads_identical_samples_total{model="small"} 1.0' in proxy.send("/metrics").text
    assert upstream.received[0].headers["cache-control"] == "no-cache"
