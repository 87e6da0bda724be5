import asyncio
import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from allroads import InputError, RequestError
from tests.engine.support import BODY, all_different
from tests.support import STALL, Say, chain, config_for, proxy_in_process, tokens, user, wait_for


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


@pytest.mark.parametrize(("model", "workers"), [("auto", 1), ("large", 1), ("auto", 2)])
def test_two_hundred_requests_at_once_keep_to_the_cap(upstream, tmp_path, model, workers):
    answers, chance = itertools.count(), random.Random(0)
    for name in "small", "large":
        upstream.script(
            name,
            lambda _: Say(chain(next(answers)), usage=tokens(1500, 1500), delay=chance.uniform(0.1, 0.4)),
        )
    config = config_for(upstream, tmp_path, "balanced", server={"budget": {"usd": 1}})
    with (
        proxy_in_process(config, tmp_path, "--workers", str(workers)) as proxy,
        ThreadPoolExecutor(200) as pool,
    ):
        question = user("How many eggs are in the boxes? " + "A box holds 6 eggs. " * 300)
        statuses = Counter(pool.map(lambda _: proxy.chat(model=model, messages=question).status, range(200)))
    assert 0.5 <= upstream.bill() <= 1.1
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

    assert Counter(record.status for record in log.decisions) == {"ok": 1, "cancelled": 4, "refused": 15}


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
