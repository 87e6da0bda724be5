"""What a policy may ask of a wave: rungs, log-probabilities and self-checks."""

import json

import pytest

from allroads.policy.protocol import Draw
from allroads.policy.signals.base import Logprobs
from tests.engine.support import BODY, LADDER, Plan, is_check, with_logprobs
from tests.support import QUESTION, STALL, Say, chain, fail


async def test_a_rung_is_asked_in_the_clients_words_and_is_waited_for(upstream, engine_with, log):
    upstream.script("small", Say("1. Each", "length")).script("middle", Say(chain(18), delay=0.3))
    plan = Plan(Draw(("small", "middle", "small")))
    async with engine_with({"prompt": "steps"}, limits={"straggler_seconds": 0.01}, **LADDER) as engine:
        reply = await plan.open(engine, temperature=0.1, seed=4).whole()

    assert upstream.bodies("middle") == [BODY | {"model": "middle", "temperature": 0.1, "seed": 4}]
    assert [each.source for each in plan.replies] == ["small", "middle", "small"]
    assert (reply["allroads"]["served_by"], reply["allroads"]["samples"]) == ("middle", 2)
    assert log.decisions[0].calls[-1]["purpose"] == "ladder"


async def test_a_rung_that_cannot_take_the_request_fails_with_no_call(upstream, engine_with):
    upstream.script("small", chain(18))
    keys = LADDER | {"models": LADDER["models"] | {"middle": {"context_tokens": 3}}}
    async with engine_with(**keys) as engine:
        report = (await Plan(Draw(("middle",))).open(engine).whole())["allroads"]

    assert not upstream.bodies("middle")
    assert (report["served_by"], report["degraded"]) == ("small", False)


@pytest.mark.parametrize("source", ["small", "middle"])
@pytest.mark.parametrize("asks", [True, False, None])
async def test_only_a_client_that_asks_gets_logprobs(upstream, engine_with, source, asks):
    upstream.script(source, with_logprobs(chain(18), [-0.5, None, -9999]))
    plan = Plan(Draw((source,), logprobs=True))
    async with engine_with(**LADDER) as engine:
        whole = await plan.open(engine, logprobs=asks).whole()
        chunks = [chunk async for chunk in plan.open(engine, logprobs=asks, stream=True).chunks()]

    assert plan.replies[0].logprobs == Logprobs(-50.25, -100)
    assert upstream.bodies(source)[0]["logprobs"]
    assert ('"logprob"' in json.dumps(whole)) == ('"logprob"' in json.dumps(chunks)) == bool(asks)


@pytest.mark.parametrize(
    "refusal", [fail(400, "Bad request"), fail(403), fail(500, "logprobs: not built in")]
)
async def test_a_server_that_refuses_logprobs_still_answers(upstream, engine_with, refusal):
    upstream.script("small", lambda body: refusal if "logprobs" in body else chain(18))
    upstream.script("large", chain(18))
    plan = Plan(Draw(("small",) * 12, logprobs=True))
    async with engine_with() as engine:
        first = (await plan.open(engine).whole())["allroads"]
        assert not first["degraded"]
        assert {each.logprobs for each in plan.replies} == {None}
        upstream.received.clear()
        await plan.open(engine).whole()
        assert ["logprobs" in body for body in upstream.bodies("small")] == [False] * 12
        upstream.received.clear()
        await plan.open(engine, logprobs=True).whole()
        assert {body.get("logprobs") for body in upstream.bodies("small")} == {True}


async def test_each_answer_of_a_model_is_checked_once(upstream, engine_with, log):
    answers = iter([18, 17, 18])

    def small(body):
        if not is_check(body):
            return chain(next(answers))
        chance = 0.9 if chain(18) in body["messages"][0]["content"] else 0.2
        return with_logprobs("True", [-1], {"True": chance, "False": 1 - chance})

    upstream.script("small", small).script("middle", chain(18))
    plan = Plan(*(Draw((name,), self_check=["small"]) for name in ("small", "small", "small", "middle")))
    async with engine_with(**LADDER) as engine:
        await plan.open(engine, store=False).whole()

    assert [each.p_true for each in plan.replies] == pytest.approx([0.9, 0.2, 0.9, None])
    assert [each.check_usage.prompt for each in plan.replies] == [10, 10, 0, 0]
    assert [call["purpose"] for call in log.decisions[0].calls].count("check") == 2
    check = next(filter(is_check, upstream.bodies("small")))
    assert QUESTION in check["messages"][0]["content"]
    assert check["logprobs"]
    assert check["store"] is False


@pytest.mark.parametrize("said", [fail(500), STALL, "I should say True or False"])
async def test_a_failed_check_harms_nothing(upstream, engine_with, said):
    upstream.script("small", lambda body: said if is_check(body) else chain(18))
    plan = Plan(Draw(("small", "small"), self_check=["small"]))
    async with engine_with(limits={"straggler_seconds": 0.5}) as engine:
        report = (await plan.open(engine).whole())["allroads"]

    assert [each.p_true for each in plan.replies] == [None, None]
    assert (report["action"], report["degraded"]) == ("accept", False)
