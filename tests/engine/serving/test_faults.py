import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

from allroads.config import load_config
from allroads.policy.protocol import NO_ANSWER
from allroads.policy.thresholds import ThresholdPolicy
from tests.engine.support import BODY
from tests.support import STALL, Say, chain, config_for, fail, free_port, proxy_in_thread, user, wait_for

SPLIT = (chain(1), chain(2), chain(3))
BROKEN_UNDER_200 = [
    Say(body={"error": {"message": "overloaded", "code": 503}}),
    Say(body={"object": "error", "message": "flat", "code": 500}),
    Say(body={"choices": []}),
    Say(body={"choices": [None]}),
    Say(body={"choices": [{"message": "text"}]}),
    Say(body=b"<html>gateway</html>"),
    Say(body=[1]),
    Say("half", finish="error"),
]


def test_the_samples_that_arrived_are_enough(upstream, serve):
    upstream.script("small", fail(400), chain(18))
    report = serve().ask().allroads
    assert (report["action"], report["degraded"], report["confidence"]) == (
        "accept",
        False,
        pytest.approx(2 / 3),
    )


def test_a_straggler_is_left_behind(upstream, serve):
    upstream.script("small", STALL, chain(18))
    assert serve(limits={"straggler_seconds": 0.2}).ask().allroads["answer"] == "18"
    wait_for(lambda: upstream.received[0].cancelled)


def test_a_lone_straggler_in_a_later_wave_is_left_behind(upstream, serve):
    upstream.script("small", chain(18), chain(19), STALL, chain(18)).script("large", chain(18))
    policy = {"samples": {"min": 2, "max": 3}, "escalate": {"below": 0.6}}
    assert serve(policy, limits={"straggler_seconds": 0.2}).ask().allroads["samples"] == 4


@pytest.mark.parametrize("delays", [(0, 0.1), (0.1, 0)])
def test_a_failed_sample_is_no_reason_to_wait_for_a_straggler(upstream, serve, delays):
    upstream.script("small", Say(chain(18), delay=delays[0]), replace(fail(400), delay=delays[1]), STALL)
    upstream.script("large", chain(18))
    serve(limits={"straggler_seconds": 0.2}).ask(timeout=20)
    wait_for(lambda: upstream.received[2].cancelled)


def test_a_pool_member_that_stalls_in_a_later_wave_is_left_behind(upstream, serve):
    upstream.script("a", chain(1)).script("b", chain(2)).script("c", STALL).script("large", chain(18))
    proxy = serve(
        {"escalate": {"below": 0.1}},
        route={"sample": ["a", "b", "c"]},
        models={"a": {}, "b": {}, "c": {}},
        limits={"straggler_seconds": 0.2},
    )
    assert proxy.ask(timeout=20).allroads["samples"] == 4
    assert len(upstream.bodies("c")) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_empty_samples_are_nothing_to_fall_back_on(upstream, serve, stream):
    upstream.script("small", Say(" ", message={"reasoning": "Hmm."})).script("large", fail(503))
    assert serve(limits={"retries": 0}).chat(stream=stream).status == 503


@pytest.mark.parametrize("stream", [False, True])
def test_an_empty_escalation_is_a_failure_and_is_paid_for(upstream, serve, stream):
    upstream.script("small", lambda body: chain(body["seed"])).script("large", "").script("spare", "", "Yes.")
    spare = {"spare": {"price": {"input": 20, "output": 20}}}
    proxy = serve(route={"escalate_to": ["large", "spare"]}, models=spare)

    for served_by in ("small", "spare"):
        reply = proxy.chat(stream=stream)
        report = (reply.events[-1] if stream else reply.json)["allroads"]
        assert (report["served_by"], report["degraded"]) == (served_by, served_by == "small")
        assert report["cost_usd"] == pytest.approx((3 + 2 * 20) * 30e-6)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("model", "finish"), [("large", "stop"), ("auto", "content_filter")])
def test_an_empty_reply_that_is_meant_is_served(upstream, serve, stream, model, finish):
    upstream.script("small", *SPLIT).script("large", Say("", finish=finish))
    reply = serve().chat(model=model, stream=stream)
    last = reply.events[-1] if stream else reply.json
    assert (last["choices"][0]["finish_reason"], last["allroads"]["served_by"]) == (finish, "large")


@pytest.mark.parametrize(
    ("say", "status", "shown"),
    [
        (Say(status=400, body=b"too long", headers={"content-type": "text/plain"}), 400, "': too long"),
        (Say(status=400, body=[{"error": {"message": "too long"}}]), 400, "': too long"),
        (Say(status=404, body=b"<html>"), 404, "end in /v1"),
        (fail(429, "later", {"retry-after": "Wed, 21 Oct 99999999999999 07:28:00 GMT"}), 429, "later"),
        (Say("Hello.", usage={"prompt_tokens": 2**63, "completion_tokens": 2**63}), 200, "Hello."),
    ],
)
def test_an_upstream_is_understood_however_it_writes(upstream, serve, say, status, shown):
    upstream.script("large", say)
    reply = serve(limits={"retries": 0}).chat(model="large")
    assert (reply.status, shown in reply.text) == (status, True)


def test_a_refusal_is_something_to_fall_back_on(upstream, serve):
    upstream.script("small", "", Say(message={"refusal": "No."}), "").script("large", fail(400))
    assert serve().ask().choices[0].message.refusal == "No."


def test_a_model_that_stalls_leaves_time_for_a_sample_where_none_was_drawn(upstream, serve, monkeypatch):
    monkeypatch.setattr(ThresholdPolicy, "next", lambda *_: NO_ANSWER)
    upstream.script("small", chain(18)).script("large", STALL)
    report = serve(limits={"timeout_seconds": 4}).ask().allroads
    assert (report["served_by"], report["degraded"]) == ("small", True)


def test_a_dead_pool_member_is_replaced(upstream, serve):
    upstream.script("small", fail(400)).script("second", chain(18))
    proxy = serve(
        {"samples": {"min": 1, "max": 2}}, route={"sample": ["small", "second"]}, models={"second": {}}
    )
    assert proxy.ask().allroads["served_by"] == "second"


@pytest.mark.parametrize("stream", [False, True])
def test_the_next_large_model_is_tried(upstream, serve, stream):
    upstream.script("small", *SPLIT).script("spare", chain(18))
    upstream.script("large", Say("never sent", cut_after=1) if stream else fail(500))
    reply = serve(route={"escalate_to": ["large", "spare"]}, models={"spare": {}}).chat(stream=stream)

    report = (reply.events[-1] if stream else reply.json)["allroads"]
    assert (report["served_by"], report["degraded"]) == ("spare", False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("failure", [fail(500), fail(401), STALL])
def test_when_the_large_model_fails_the_best_small_answer_is_served(upstream, serve, failure, stream):
    upstream.script("small", chain(1), chain(18), chain(18)).script("large", failure)
    policy = {"samples": {"min": 3, "max": 3}, "escalate": {"below": 0.99}}
    reply = serve(policy, models={"large": {"timeout_seconds": 0.3}}).chat(stream=stream)

    assert json.dumps(chain(18)) in reply.text
    assert (reply.events[-1] if stream else reply.json)["allroads"]["degraded"] is True


def test_stalled_samples_leave_time_for_the_large_model(upstream, serve):
    upstream.script("small", STALL).script("large", chain(18))
    assert serve(limits={"timeout_seconds": 4}).ask().allroads["served_by"] == "large"


def test_one_deadline_covers_the_whole_request(upstream, serve):
    upstream.script("small", STALL).script("large", STALL)
    reply = serve(limits={"timeout_seconds": 0.5}).chat()
    assert (reply.status, reply.json["error"]["code"]) == (504, "timeout")


@pytest.mark.parametrize("failure", BROKEN_UNDER_200)
def test_a_failure_under_http_200_is_a_failure(upstream, serve, failure):
    upstream.script("large", failure)
    reply = serve(limits={"retries": 0}).chat(model="large")

    assert reply.status >= 500
    assert set(reply.json["error"]) == {"message", "type", "param", "code"}


def test_all_calls_share_one_retry_budget_and_the_sdk_adds_none(upstream, serve):
    upstream.script("small", fail(500)).script("large", fail(500))
    client = serve().client.with_options(max_retries=2)
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(model="auto", messages=user())

    assert len(upstream.received) == 3 + 1 + 4
    assert len(upstream.bodies("large")) == 2


def test_a_short_retry_after_is_waited_out(upstream, serve):
    times = []
    upstream.script(
        "large",
        lambda _: times.append(time.monotonic()) or fail(429, headers={"Retry-After": "1"}),
        lambda _: times.append(time.monotonic()) or "Hello.",
    )
    assert serve().chat(model="large").status == 200
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_retry_after_is_passed_on(upstream, serve, stream):
    limited = fail(429, "slow down", {"Retry-After": "30"}, code="rate_limit_exceeded")
    upstream.script("small", limited).script("large", limited)
    reply = serve().chat(stream=stream)

    assert (reply.status, reply.headers["retry-after"], len(upstream.received)) == (429, "30", 4)
    assert reply.json["error"]["code"] == "rate_limit_exceeded"
    assert "slow down" in reply.json["error"]["message"]


def test_a_model_that_asked_us_to_wait_is_left_out_of_later_waves(upstream, serve):
    upstream.script("small", fail(429, headers={"Retry-After": "30"}), chain(18)).script("large", chain(18))
    serve({"samples": {"min": 2, "max": 6}, "escalate": {"below": 0.1}}).ask()
    assert len(upstream.bodies("small")) == 2


def test_an_upstreams_refusal_of_our_key_is_not_the_clients_fault(upstream, serve):
    upstream.script("large", fail(401, "Incorrect API key: sk-up...eam"), fail(400, "bad sk-upstream"))
    proxy = serve(models={"large": {"api_key": "sk-upstream"}})
    first, second = proxy.chat(model="large"), proxy.chat(model="large")

    assert (first.status, second.status) == (502, 400)
    assert "sk-up" not in first.text + second.text


def test_the_breaker_spares_a_failing_model_and_closes_again(upstream, serve):
    upstream.script("large", fail(500), fail(500), "Hello.")
    proxy = serve(limits={"retries": 0, "breaker_failures": 2, "breaker_seconds": 2})
    statuses = [proxy.chat(model="large").status for _ in range(3)]

    assert (statuses, len(upstream.received)) == ([500, 500, 503], 2)
    assert proxy.send("/ready").json == {"status": "degraded", "paused_models": ["large"]}
    wait_for(lambda: proxy.chat(model="large").status == 200)


def test_a_clients_bad_requests_do_not_open_the_breaker(upstream, serve):
    upstream.script("large", fail(400))
    proxy = serve(limits={"breaker_failures": 1})
    assert [proxy.chat(model="large").status for _ in range(2)] == [400, 400]


def test_a_model_gets_no_more_calls_at_once_than_its_limit(upstream, serve):
    upstream.script("small", Say(chain(18), delay=0.1))
    proxy = serve({"samples": {"min": 6, "max": 6}}, models={"small": {"max_concurrency": 2}})
    assert (proxy.ask().allroads["confidence"], upstream.most_at_once) == (1, 2)


def test_a_stream_that_breaks_off_ends_in_an_error(upstream, serve):
    upstream.script("large", Say("one two three four", cut_after=3))
    with pytest.raises(openai.APIError, match="broke off"):
        list(serve().ask(model="large", stream=True))
    assert len(upstream.received) == 1


@pytest.mark.parametrize(
    ("ending", "is_error"),
    [
        (b"", True),
        (b'data: {"error": {"message": "late"}}\n\ndata: [DONE]\n\n', True),
        (b'data: {"choices": [], "x_groq": {"error": "over capacity"}}\n\n', True),
        (b"data: [DONE]\n\n", False),
        (b': ping\r\n\r\ndata:{"choices": [{"delta": {}, "finish_reason": "eos"}]}', False),
    ],
)
def test_each_way_that_a_stream_ends_is_told_apart(upstream, serve, ending, is_error):
    opening = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'
    upstream.script("large", Say(body=opening + ending, headers={"content-type": "text/event-stream"}))
    first, *_, last = serve().chat(model="large", stream=True).events

    assert first["choices"][0]["delta"] == {"role": "assistant", "content": "Hi"}
    assert "error" in last if is_error else last["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("samples", "stalled"), [((STALL,), 3), (SPLIT, 1)])
def test_a_hang_up_cancels_every_call(upstream, serve, samples, stalled, stream):
    upstream.script("small", *samples).script("large", STALL)
    body = json.dumps({"model": "auto", "messages": user(), "stream": stream})
    with socket.create_connection(("127.0.0.1", serve().port)) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        wait_for(lambda: len(upstream.received) == 3 + (stalled == 1))
    wait_for(lambda: sum(call.cancelled for call in upstream.received) == stalled)


def test_keep_alives_go_out_between_events_while_sampling(upstream, serve):
    upstream.script("small", Say(chain(18), delay=0.5))
    proxy = serve(server={"keep_alive_seconds": 0.1})
    text = proxy.chat(stream=True).text

    assert text.startswith(": keep-alive\n: keep-alive\n")
    assert ": keep-alive\n\n" not in text
    assert list(proxy.ask(stream=True))[-1].allroads["confidence"] == 1


def test_a_failure_after_a_keep_alive_is_an_error_event(upstream, serve):
    upstream.script("large", Say(status=400, body={"error": "no"}, delay=0.5))
    reply = serve(server={"keep_alive_seconds": 0.1}).chat(model="large", stream=True)
    assert (reply.status, reply.events[0]["error"]["message"]) == (200, "model 'large': no")


def test_a_wave_that_wholly_fails_is_not_counted_as_a_step_of_the_plan(upstream, serve, monkeypatch):
    waves, next_move = [], ThresholdPolicy.next
    monkeypatch.setattr(
        ThresholdPolicy, "next", lambda *args: waves.append(args[1].sources) or next_move(*args)
    )
    upstream.script("small", fail(400)).script("other", chain(18))
    serve({"samples": {"min": 1, "max": 1}}, route={"sample": ["small", "other"]}, models={"other": {}}).ask()
    assert waves == [(), ("small", "other")]


def test_a_full_queue_is_refused_while_probes_still_answer(upstream, serve):
    gate = threading.Event()
    upstream.script("large", Say("one two three", gate=gate))
    proxy = serve(limits={"max_requests": 1})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(proxy.chat, model="large", stream=True)
        wait_for(lambda: upstream.received)
        refused, health = proxy.chat(), proxy.send("/health")
        gate.set()

    assert (refused.status, refused.headers["retry-after"], health.status) == (503, "1", 200)
    assert first.result().status == 200


def test_a_proxy_pointed_at_itself_notices(upstream, tmp_path):
    port = free_port()
    itself = {"model": "auto", "base_url": f"http://127.0.0.1:{port}/v1"}
    with proxy_in_thread(
        config_for(upstream, tmp_path, models={"small": itself, "large": itself}), port
    ) as proxy:
        reply = proxy.chat()
    assert (reply.status, reply.json["error"]["code"]) == (508, "loop_detected")


def test_an_oversized_reply_is_refused(upstream, serve):
    upstream.script("large", "word " * 10_000)
    assert "limits.max_reply_mb" in serve(limits={"max_reply_mb": 0.01}).chat(model="large").text


def test_a_redirect_is_not_followed(upstream, serve):
    upstream.script("large", Say(status=307, body=b"", headers={"Location": f"{upstream.url}/elsewhere"}))
    assert (serve().chat(model="large").status, len(upstream.received)) == (502, 1)


async def test_a_reload_keeps_a_models_limit_and_opens_no_new_connection(upstream, engine_with, tmp_path):
    upstream.script("large", Say("Hello.", delay=0.2))
    models = {"large": {"max_concurrency": 1}}
    async with engine_with(models=models) as engine:
        requests = []
        for retries in range(3):
            await engine.reload(
                load_config(config_for(upstream, tmp_path, models=models, limits={"retries": retries}))
            )
            requests.append(asyncio.create_task(engine.complete({**BODY, "model": "large"})))
            await asyncio.sleep(0)
        await asyncio.gather(*requests)
    assert upstream.most_at_once == len({call.client_port for call in upstream.received}) == 1
