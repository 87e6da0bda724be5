import asyncio
import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from allroads import InputError, RequestError
from allroads.config.server import ClientKey
from allroads.engine import Caller
from tests.engine.support import BODY, all_different
from tests.support import (
    STALL,
    Say,
    chain,
    completion,
    config_for,
    fail,
    proxy_in_process,
    tokens,
    tool_call,
    user,
    wait_for,
)


async def test_near_its_budget_a_route_stops_escalating_and_past_it_refuses(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", chain(18))
    async with engine_with(route={"budget": {"usd": "$0.01", "per": "Hour"}}) as engine:
        assert (await engine.complete(BODY))["allroads"]["action"] == "escalate"
        engine.store.spend.add("route:auto", 0.0095 - engine.store.spend.total("route:auto", "hour"))

        report = (await engine.complete(BODY))["allroads"]
        assert (report["action"], report["samples"], report["degraded"]) == ("accept", 2, True)
        engine.store.spend.add("route:auto", 0.0005)
        with pytest.raises(RequestError) as refusal:
            await engine.complete(BODY)
    assert (refusal.value.status, refusal.value.code) == (429, "insufficient_quota")
    assert 0 <= refusal.value.retry_after <= 3600
    assert [record.status for record in log.decisions] == ["ok", "ok", "refused"]


async def test_a_spent_budget_can_fall_back_to_one_small_call(upstream, engine_with):
    upstream.script("small", chain(18))
    route = {"budget": {"usd": 0, "when_spent": "small_only"}, "bypass": {"contains": "big", "to": "large"}}
    async with engine_with(route=route) as engine:
        report = (await engine.complete(BODY))["allroads"]
        assert (report["samples"], report["confidence"], report["degraded"]) == (1, None, True)
        with pytest.raises(RequestError, match="budget"):
            await engine.complete({**BODY, "messages": user("A big question")})
    assert not upstream.bodies("large")


def test_a_keys_budget_binds_that_key_alone_whatever_model_it_names(upstream, serve):
    upstream.script("large", "Hello.")
    proxy = serve(server={"api_keys": [{"key": "capped", "budget": {"usd": 0.0007}}, "free"]})
    statuses = [proxy.chat(key, model="large").status for key in ("capped", "capped", "free")]
    assert statuses == [200, 429, 200]


def test_the_servers_budget_covers_routes_named_models_and_embeddings(upstream, serve):
    upstream.script("large", "Hello.")
    proxy = serve(server={"budget": {"usd": 0.0006}})
    assert [proxy.chat(model=name).status for name in ("large", "large", "auto")] == [200, 429, 429]
    assert proxy.send("/v1/embeddings", {"model": "small", "input": "eggs"}).status == 429
    assert len(upstream.received) == 1


def test_a_budget_needs_known_prices(engine_with):
    with pytest.raises(InputError, match=r"models\.large\.price"):
        engine_with(route={"budget": {"usd": 1}}, models={"large": {"price": None}})


LONG_QUESTION = user("How many eggs are in the boxes? " + "A box holds 6 eggs. " * 300)


def script_replies_of_any_size(upstream, most_seconds):
    """Samples that never agree. Each reply keeps to its token limit."""
    answers, chance = itertools.count(), random.Random(0)

    def answer(body):
        length = chance.choice([100, 1500, 6000])
        written = min(length, body.get("max_tokens", length))
        finish, delay = "stop" if written == length else "length", chance.uniform(0.25, 1) * most_seconds
        return Say(chain(next(answers)), finish, usage=tokens(1500, written), delay=delay)

    upstream.script("small", answer).script("large", answer)


@pytest.mark.parametrize("model", ["auto", "large"])
async def test_two_hundred_requests_at_once_keep_to_the_cap(upstream, engine_with, model):
    script_replies_of_any_size(upstream, 0.02)
    async with engine_with("balanced", server={"budget": {"usd": 0.5}}) as engine:
        served = await burst(engine, {"model": model, "messages": LONG_QUESTION}, 200)
    assert served
    assert 0.25 <= upstream.bill() <= 0.5


def test_two_workers_share_one_cap(upstream, tmp_path):
    script_replies_of_any_size(upstream, 0.4)
    # With a known context, a sample reserves little, and many run at once.
    models = {"small": {"context_tokens": 12_000}}
    config = config_for(upstream, tmp_path, "balanced", models=models, server={"budget": {"usd": 0.5}})
    with proxy_in_process(config, tmp_path, "--workers", "2") as proxy, ThreadPoolExecutor(60) as pool:
        statuses = Counter(pool.map(lambda _: proxy.chat(messages=LONG_QUESTION).status, range(60)))
    assert 0.25 <= upstream.bill() <= 0.55
    assert statuses.keys() == {200, 429}


async def test_clients_that_hang_up_cannot_spend_past_the_cap(upstream, engine_with, log):
    upstream.script("large", Say("Hello.", usage=tokens(20, 500)), STALL)
    async with engine_with(server={"budget": {"usd": 0.05}}) as engine:
        for sent in range(1, 21):
            request = asyncio.create_task(engine.complete({**BODY, "model": "large"}))
            await asyncio.to_thread(
                wait_for, lambda r=request, n=sent: r.done() or len(upstream.received) == n > 1
            )
            request.cancel()
            await asyncio.gather(request, return_exceptions=True)

    assert Counter(record.status for record in log.decisions) == {"ok": 1, "cancelled": 3, "refused": 16}


async def test_a_verdict_that_a_budget_overrules_teaches_the_policy_nothing(upstream, engine_with):
    upstream.script("small", all_different()).script("large", chain(18))
    policy = {"samples": {"min": 2, "max": 2}, "escalate": {"lowest_percent": 100}}
    async with engine_with(policy, route={"budget": {"usd": 1}}) as engine:
        learnt = engine.store.history("auto").window("confidence")
        await engine.complete(BODY)
        assert len(learnt) == 1
        engine.store.spend.add("route:auto", 0.95)
        assert (await engine.complete(BODY))["allroads"]["degraded"]
        assert len(learnt) == 1


LARGE = BODY | {"model": "large"}


def writes(length, prompt=10, thinking=0):
    """A model that writes so many tokens for each choice, or up to the limit. Its thinking has no limit."""

    def answer(body):
        written, count = (
            min(length, body.get("max_tokens") or body.get("max_completion_tokens") or length),
            body.get("n", 1),
        )
        usage = tokens(prompt, count * written) | {"total_tokens": prompt + count * written + thinking}
        say = Say(chain(18), "stop" if written == length else "length", usage=usage, delay=0.01)
        reply = completion(say)
        return say if count == 1 else Say(body=reply | {"choices": reply["choices"] * count}, delay=0.01)

    return answer


async def burst(engine, body, count=30):
    """The replies that were served. Every other request must have been refused by a budget."""
    results = await asyncio.gather(*(engine.complete(body) for _ in range(count)), return_exceptions=True)
    assert {each.code for each in results if isinstance(each, Exception)} == {"insufficient_quota"}
    return [each for each in results if isinstance(each, dict)]


@pytest.mark.parametrize(
    ("asked", "at_first", "later"),
    [
        ({}, writes(100), writes(16_000)),
        ({"n": 4}, writes(100), writes(4000)),
        ({"max_completion_tokens": 100_000}, writes(100), writes(16_000)),
        ({"messages": user("Eggs? " * 10_000)}, writes(100), writes(100, prompt=15_000)),
    ],
    ids=["replies", "choices", "a generous limit", "prompts"],
)
async def test_a_budget_holds_when_calls_grow(upstream, engine_with, asked, at_first, later):
    upstream.script("large", *[at_first] * 10, later)
    async with engine_with(server={"budget": {"usd": 1}}) as engine:
        for _ in range(10):
            await engine.complete(LARGE)
        served = await burst(engine, LARGE | asked)
        assert 0.9 < engine.store.spend.total("server", "day") <= 1
    assert [reply["choices"][0]["finish_reason"] for reply in served] == ["stop"] * 3


async def test_a_model_that_thinks_outside_its_limit_is_reserved_for_in_full(upstream, engine_with):
    upstream.script("large", writes(10, thinking=5), writes(10, thinking=16_000))
    async with engine_with(server={"budget": {"usd": 1}}) as engine:
        await engine.complete(LARGE | {"max_tokens": 100})
        await burst(engine, LARGE | {"max_tokens": 100})
    # No limit can stop its last call, but no second one runs beside that.
    assert (upstream.most_at_once, len(upstream.received)) == (1, 5)


async def test_with_room_calls_run_together_and_get_no_limit(upstream, engine_with):
    together = asyncio.Barrier(5)

    async def answer(body):
        await together.wait()
        return writes(40_000)(body)

    upstream.script("large", answer)
    async with engine_with(server={"budget": {"usd": 20}}) as engine:
        replies = await asyncio.gather(*(engine.complete(LARGE) for _ in range(5)))
    assert {reply["usage"]["completion_tokens"] for reply in replies} == {40_000}
    assert {tuple(sorted(body)) for body in upstream.bodies("large")} == {("messages", "model")}


@pytest.mark.parametrize(
    "known", [{"context_tokens": 8000}, {"model": "gpt-4o"}, {"params": {"max_tokens": 99}}]
)
async def test_a_model_whose_longest_reply_fits_gets_no_limit_from_the_budget(upstream, engine_with, known):
    upstream.script(known.get("model", "large"), "Hello.")
    async with engine_with(server={"budget": {"usd": 1}}, models={"large": known}) as engine:
        await engine.complete(LARGE)
    assert upstream.received[0].body.get("max_tokens") == known.get("params", {}).get("max_tokens")


async def test_a_budgets_limit_is_fitted_to_a_model_that_refuses_it(upstream, engine_with):
    def answer(body):
        if "max_tokens" in body:
            return fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if body["max_completion_tokens"] > 8192:
            return fail(400, "max_completion_tokens is too large. This model supports at most 8192.")
        return "Hello."

    upstream.script("large", answer)
    async with engine_with(server={"budget": {"usd": 1}}) as engine:
        assert (await engine.complete(LARGE))["choices"][0]["message"]["content"] == "Hello."


def test_a_stream_that_a_budget_cuts_ends_in_an_error(upstream, serve):
    upstream.script("large", writes(16_000))
    events = serve(server={"budget": {"usd": 0.1}}).chat(model="large", stream=True).events
    assert events[-1]["error"]["code"] == "insufficient_quota"
    assert upstream.bill() <= 0.1


async def test_an_escalation_that_a_budget_cuts_is_replaced_by_a_sample(upstream, engine_with):
    upstream.script("small", all_different()).script("large", writes(16_000))
    async with engine_with(route={"budget": {"usd": 0.1}}) as engine:
        report = (await engine.complete(BODY))["allroads"]
    assert (report["served_by"], report["degraded"]) == ("small", True)
    assert upstream.bill() <= 0.1


async def test_audits_and_their_grader_keep_to_the_cap(upstream, engine_with, log):
    upstream.script("small", chain(20)).script("large", writes(2000)).script("large-grader", writes(50_000))
    route = {"budget": {"usd": 0.5}, "audit_percent": 100, "grader": "large-grader"}
    async with engine_with(
        route=route, models={"large-grader": {"price": {"input": 20, "output": 20}}}
    ) as engine:
        await engine.complete(BODY)
        assert (await log.final.get()).verdict == "failed"
    assert 0.4 < upstream.bill() <= 0.5


@pytest.mark.parametrize(("server", "status"), [({}, 429), ({"budget": {"usd": 1}}, 200)])
def test_naming_a_model_escapes_a_routes_budget_only_into_another(upstream, serve, server, status):
    upstream.script("large", "Hello.")
    proxy = serve(route={"budget": {"usd": 0.0006}}, server=server)
    assert [proxy.chat(model=name).status for name in ("large", "large")] == [200, status]


def only(*models):
    return Caller(key=ClientKey(key="secret", models=models))


@pytest.mark.parametrize(
    "asked",
    [
        {"n": 2},
        {"allroads": {"escalate": {"lowest_percent": 100, "unanimous": True}}},
        {"allroads": {"escalate": {"below": 0.7}}},
        {"allroads": {"reflect": {"below": 1}}},
        {"allroads": {"open_ended": "escalate"}},
        {"allroads": {"samples": 4}},
        {"allroads": {"samples": 1, "scorer": "vote"}},
        {"allroads": {"prompt": "three_shot"}},
        {"allroads": {"json_fields": ["absent"]}},
    ],
)
async def test_a_key_that_may_not_name_the_large_model_cannot_raise_spending(upstream, engine_with, asked):
    upstream.script("small", chain(18)).script("large", chain(18))
    async with engine_with() as engine:
        with pytest.raises(RequestError, match="may not use 'large'") as refusal:
            await engine.complete(BODY | asked, only("auto", "small"))
        assert (refusal.value.status, upstream.received) == (403, [])
        assert (await engine.complete(BODY | asked, only("auto", "large")))["choices"]


@pytest.mark.parametrize(
    "options",
    [
        {"steps": True},
        {"escalate": None},
        {"escalate": {"below": 0.5}},
        {"samples": 1},
        {"samples": {"max": 3}},
    ],
)
async def test_such_a_key_may_ask_for_less(upstream, engine_with, options):
    upstream.script("small", chain(18))
    async with engine_with() as engine:
        report = (await engine.complete(BODY | {"allroads": options}, only("auto")))["allroads"]
    assert report["action"] == "accept"


@pytest.mark.parametrize(("models", "served_by"), [(["auto"], "small"), (["auto", "large"], "large")])
async def test_an_unknown_signature_buys_only_a_model_that_the_key_may_name(
    upstream, engine_with, models, served_by
):
    upstream.script("small", chain(18)).script("large", chain(18))
    call = tool_call("add", "{}", extra_content={"google": {"thought_signature": "made-up"}})
    loop = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "18"},
    ]
    async with engine_with() as engine:
        reply = await engine.complete(BODY | {"messages": [*user(), *loop]}, only(*models))
    assert reply["allroads"]["served_by"] == served_by
    assert "made-up" not in str(upstream.bodies("small"))


async def test_the_higher_of_two_token_limits_is_kept_within_the_budget(upstream, engine_with):
    upstream.script("large", "Hello.")
    async with engine_with(server={"budget": {"usd": 0.01}}) as engine:
        for _ in range(2):
            await engine.complete(
                BODY | {"model": "large", "max_tokens": 16_000, "max_completion_tokens": 10}
            )
    sent = upstream.bodies("large")[-1]
    assert (sent["max_tokens"] < 1000, sent["max_completion_tokens"]) == (True, 10)
