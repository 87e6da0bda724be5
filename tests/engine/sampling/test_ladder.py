"""A threshold policy with a ladder."""

import pytest

from tests.engine.support import BODY, LADDER
from tests.support import STALL, Say, chain, fail

TWO = {"samples": {"min": 2, "max": 2}, "escalate": {"below": 0.6}}


def asked(upstream):
    return [call.body["model"] for call in upstream.received if call.body["model"] != "small"]


def doubted(upstream, middle, upper="", large=""):
    return (
        upstream.script("small", chain(1), chain(2))
        .script("middle", middle)
        .script("upper", upper)
        .script("large", large)
    )


@pytest.mark.parametrize(
    ("middle", "upper", "calls", "answer"),
    [
        (chain(1), chain(9), ["middle"], "1"),
        (chain(2), chain(9), ["middle"], "2"),
        (chain(3), chain(3), ["middle", "upper"], "3"),
        (fail(404), chain(2), ["middle", "upper"], "2"),
        (Say(chain(2), "length"), chain(2), ["middle", "upper"], "2"),
    ],
)
async def test_the_first_rung_that_agrees_is_served(upstream, engine_with, log, middle, upper, calls, answer):
    doubted(upstream, middle, upper)
    async with engine_with(TWO, **LADDER) as engine:
        reply = await engine.complete(BODY)
        assert engine.store.history("auto").window("confidence").mean() == 0.5

    report, [record] = reply["allroads"], log.decisions
    assert asked(upstream) == calls
    assert reply["model"] == report["served_by"] == calls[-1]
    assert (report["action"], report["answer"], report["samples"]) == ("accept", answer, 2)
    assert (report["compared_as"], report["degraded"]) == ("short_answer", False)
    assert (record.reason_code, record.rungs, record.votes[0]) == ("rung_agrees", len(calls), 2)
    assert record.cost_usd == pytest.approx(
        60e-6 + 120e-6 * (middle != fail(404)) + 240e-6 * ("upper" in calls)
    )
    assert record.large_cost_usd == pytest.approx(600e-6)


@pytest.mark.parametrize(("large", "served_by"), [(chain(5), "large"), (fail(400), "upper")])
async def test_rungs_that_disagree_lead_to_the_large_model_and_stand_in_for_it(
    upstream, engine_with, large, served_by
):
    doubted(upstream, chain(3), chain(4), large)
    async with engine_with(TWO, **LADDER) as engine:
        report = (await engine.complete(BODY))["allroads"]

    assert asked(upstream) == ["middle", "upper", "large"]
    assert (report["action"], report["confidence"], report["reason"]) == ("escalate", 0.5, "below 0.6")
    assert (report["served_by"], report["degraded"]) == (served_by, served_by == "upper")


@pytest.mark.parametrize(
    ("ladder", "calls"), [(["middle"], ["large"]), (["middle", "upper"], ["middle", "upper"])]
)
async def test_with_no_samples_it_takes_two_rungs_to_agree(upstream, engine_with, ladder, calls):
    doubted(upstream, chain(3), chain(3), chain(3)).script("small", fail(404))
    async with engine_with(TWO, **LADDER | {"route": {"ladder": ladder}}) as engine:
        report = (await engine.complete(BODY))["allroads"]
    assert (asked(upstream), report["served_by"], report["degraded"]) == (calls, calls[-1], True)


@pytest.mark.parametrize(
    ("options", "calls"),
    [({"open_ended": "escalate"}, ["large"]), ({"escalate": None}, []), ({"samples": 2}, ["middle"])],
)
async def test_overrides_hold(upstream, engine_with, options, calls):
    poems = [
        "Leaves fall on the path.\n\nThe wind takes them.",
        "Snow covers the roofs.\n\nNobody walks outside.",
    ]
    doubted(upstream, poems[0], large=poems[0]).script("small", *poems)
    body = BODY | {"messages": [{"role": "user", "content": "Write a poem."}], "allroads": options}
    async with engine_with(TWO, **LADDER) as engine:
        await engine.complete(body)
    assert asked(upstream) == calls


async def test_a_budget_near_its_cap_pays_for_no_rung(upstream, engine_with):
    doubted(upstream, chain(1))
    async with engine_with(TWO, **LADDER | {"route": LADDER["route"] | {"budget": {"usd": 1}}}) as engine:
        engine.store.spend.add("route:auto", 0.95)
        report = (await engine.complete(BODY))["allroads"]
    assert (asked(upstream), report["degraded"]) == ([], True)


async def test_a_stalled_rung_leaves_time_for_the_large_model(upstream, engine_with):
    doubted(upstream, STALL, chain(1), chain(5))
    async with engine_with(TWO, limits={"timeout_seconds": 3}, **LADDER) as engine:
        assert (await engine.complete(BODY))["allroads"]["served_by"] == "large"


async def test_a_rung_is_the_first_of_several_choices(upstream, engine_with):
    doubted(upstream, "So the answer is 2.")
    async with engine_with(TWO, **LADDER) as engine:
        reply = await engine.complete(BODY | {"n": 2})
    assert [each["message"]["content"] for each in reply["choices"]] == ["So the answer is 2.", chain(2)]
    assert ["n" in body for body in upstream.bodies("middle")] == [False]


async def test_shadow_mode_tries_the_ladder_and_counts_its_cost(upstream, engine_with, log):
    doubted(upstream, chain(2), large=chain(2))
    async with engine_with(TWO, **LADDER | {"route": LADDER["route"] | {"shadow": True}}) as engine:
        await engine.complete(BODY)
        record = await log.final.get()
    assert (record.action, record.rungs, record.agrees, record.worse) == ("accept", 1, True, False)
    assert record.shadow_cost_usd == pytest.approx(180e-6)


async def test_a_rungs_prose_is_a_better_fallback_than_a_cut_sample(upstream, engine_with):
    poem = "Leaves fall on the path.\n\nThe wind takes them."
    doubted(upstream, poem, fail(404), fail(400)).script("small", Say("Snow covers", "length"))
    async with engine_with(TWO, **LADDER) as engine:
        reply = await engine.complete(BODY | {"messages": [{"role": "user", "content": "Write a poem."}]})
    assert (reply["choices"][0]["message"]["content"], reply["allroads"]["degraded"]) == (poem, True)


async def test_the_served_rung_leads_the_replies_that_it_agrees_with(upstream, engine_with):
    doubted(upstream, chain(2))
    async with engine_with(TWO, **LADDER) as engine:
        delivery = engine.open(BODY)
        await delivery.whole()

    outcome = delivery.outcome
    sources = [outcome.sampler.samples[index].source for index in outcome.assessment.leader.samples]
    assert sources == ["middle", "small"]
