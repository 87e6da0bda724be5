"""`first_token_seconds`. Replies wait on gates, so no test depends on how fast the machine is."""

import asyncio
import threading

import pytest

from allroads.config import load_config
from allroads.errors import InputError, RequestError
from allroads.models.limits import SizeEstimates
from allroads.policy.settings import PolicySettings
from tests.engine.support import ADAPTIVE, BODY
from tests.policy.test_tuned import POOL, tuned
from tests.support import STALL, Say, chain, config_for, fail, tokens, user, wait_for

SOON, LATE = {"first_token_seconds": 0.05}, {"first_token_seconds": 200}
ACCEPT = ADAPTIVE | {"open_ended": "accept"}
STORY_WANTED = user("Write a story about a lighthouse.")
STORY = "Once the keeper of the lighthouse had gone, the gulls took turns to mind the lamp."


async def streamed(engine, on_text=lambda: None, **body):
    """The text, and the report."""
    text, delivery = "", engine.open(BODY | {"stream": True} | body)
    async for chunk in delivery.chunks():
        text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
        if text:
            on_text()
    return text, delivery.report


def ledger(record):
    return sorted((call["model"], call["outcome"]) for call in record.calls)


def after_large_is_asked(upstream, reply):
    async def answer(_):
        await asyncio.to_thread(wait_for, lambda: upstream.bodies("large"))
        return reply

    return answer


def story_behind(gate):
    """The first sample streams its first word, and the second never comes."""
    return lambda body: Say(STORY, gate=gate, usage=tokens(10, 30)) if body.get("stream") else STALL


@pytest.fixture
def gate():
    yield (event := threading.Event())
    event.set()


async def test_a_request_that_is_not_decided_in_time_streams_from_the_large_model(engine_with, upstream, log):
    upstream.script("small", STALL).script("large", chain(18))
    async with engine_with(route=SOON) as engine:
        text, report = await streamed(engine)
    assert text == chain(18)
    assert (report["action"], report["reason"], report["samples"]) == ("escalate", "not decided in 0.05 s", 2)
    assert (report["confidence"], report["compared_as"], report["degraded"]) == (None, None, False)
    (record,) = log.decisions
    assert ledger(record) == [("large", "ok"), ("small", "cancelled"), ("small", "cancelled")]
    assert report["cost_estimated"]
    assert record.saved_usd < 0


async def test_a_request_that_is_decided_in_time_is_checked_and_the_early_call_is_cancelled_and_paid_for(
    engine_with, upstream, log, gate
):
    upstream.script("small", after_large_is_asked(upstream, chain(18))).script(
        "large", Say("a b c", gate=gate)
    )
    async with engine_with(route=LATE) as engine:
        text, report = await streamed(engine)
    assert (text, report["action"], report["compared_as"]) == (chain(18), "accept", "short_answer")
    (record,) = log.decisions
    assert ledger(record) == [("large", "cancelled"), ("small", "ok"), ("small", "ok")]
    assert report["cost_usd"] == pytest.approx(sum(call["cost_usd"] for call in record.calls))
    assert report["cost_usd"] > 2 * 30 / 1e6
    wait_for(lambda: any(call.cancelled for call in upstream.received))


async def test_once_the_large_model_is_known_to_be_quick_it_is_not_asked_early(engine_with, upstream):
    upstream.script("small", Say(chain(18), delay=0.3)).script("large", chain(18))
    async with engine_with(route=LATE) as engine:
        for _ in range(3):
            await streamed(engine)
    assert len(upstream.bodies("large")) == 1


async def test_an_escalation_takes_over_the_early_call(engine_with, upstream, log):
    upstream.script("small", *(after_large_is_asked(upstream, chain(n)) for n in range(4)))
    upstream.script("large", chain(18))
    async with engine_with(route=LATE) as engine:
        text, report = await streamed(engine)
    assert (text, report["reason"], len(upstream.bodies("large"))) == (chain(18), "below 0.6", 1)


@pytest.mark.parametrize("large", [fail(400), STALL, Say("a b c", cut_after=1)])
async def test_samples_go_on_while_the_large_model_has_nothing_to_send(engine_with, upstream, large):
    upstream.script("small", after_large_is_asked(upstream, Say(chain(18), delay=0.1))).script("large", large)
    async with engine_with(route=SOON) as engine:
        text, report = await streamed(engine)
    assert (text, report["reason"], report["degraded"]) == (chain(18), "unanimous", False)


async def test_an_early_call_fails_over_like_any_escalation(engine_with, upstream):
    upstream.script("small", STALL).script("large", fail(400)).script("spare", chain(18))
    async with engine_with(route=SOON | {"escalate_to": ["large", "spare"]}, models={"spare": {}}) as engine:
        assert (await streamed(engine))[1]["served_by"] == "spare"


async def test_a_request_for_no_stream_is_in_no_hurry(engine_with, upstream):
    upstream.script("small", Say(chain(18), delay=0.2)).script("large", chain(19))
    async with engine_with(route=SOON) as engine:
        assert (await engine.complete(BODY))["allroads"]["action"] == "accept"
    assert not upstream.bodies("large")


async def test_a_hang_up_ends_every_call_and_enters_it(engine_with, upstream, log):
    upstream.script("small", STALL).script("large", STALL)
    async with engine_with(ACCEPT, route=SOON) as engine:
        request = asyncio.create_task(streamed(engine, messages=STORY_WANTED))
        await asyncio.to_thread(wait_for, lambda: len(upstream.received) == 3)
        request.cancel()
        await asyncio.wait([request])
        (record,) = log.decisions
    assert record.status == "cancelled"
    assert ledger(record) == [("large", "cancelled"), ("small", "cancelled"), ("small", "cancelled")]
    assert all(call["cost_usd"] > 0 for call in record.calls)


async def test_an_early_call_that_the_budget_cannot_pay_for_is_not_made(engine_with, upstream):
    upstream.script("small", Say(chain(18), delay=0.2)).script("large", chain(18))
    dear = {"large": {"price": {"input": 1e6, "output": 1e6}}}
    async with engine_with(route=SOON | {"budget": {"usd": 1}}, models=dear) as engine:
        _, report = await streamed(engine)
    assert (report["reason"], upstream.bodies("large")) == ("unanimous", [])


async def test_under_accept_the_first_sample_streams_and_is_reported_as_unchecked(
    engine_with, upstream, log, gate
):
    upstream.script("small", story_behind(gate)).script("large", STALL)
    async with engine_with(ACCEPT, route=SOON) as engine:
        text, report = await streamed(engine, gate.set, messages=STORY_WANTED)
    assert (text, report["served_by"], report["action"], report["samples"]) == (STORY, "small", "accept", 2)
    assert (report["reason"], report["confidence"], report["compared_as"]) == (
        "streamed unchecked",
        None,
        None,
    )
    (record,) = log.decisions
    assert [each for each in ledger(record) if each[0] == "small"] == [
        ("small", "cancelled"),
        ("small", "ok"),
    ]
    assert record.large_cost_usd == pytest.approx(20 * 40 / 1e6)


async def test_the_opening_is_a_call_of_its_own_beside_a_native_n(engine_with, upstream, gate):
    upstream.script("small", story_behind(gate)).script("large", STALL)
    policy = ACCEPT | {"samples": {"min": 3, "max": 3}}
    async with engine_with(policy, route=SOON, models={"small": {"native_n": True}}) as engine:
        await asyncio.gather(
            streamed(engine, gate.set, messages=STORY_WANTED),
            asyncio.to_thread(wait_for, lambda: len(upstream.bodies("small")) == 2),
        )
    assert {(bool(body.get("stream")), body.get("n")) for body in upstream.bodies("small")} == {
        (True, None),
        (False, 2),
    }


async def test_a_released_stream_is_audited_as_the_whole_reply(engine_with, upstream, log, gate):
    upstream.script("small", lambda body: STORY if gate.is_set() else story_behind(gate)(body))
    upstream.script("large", lambda body: STALL if body.get("stream") else STORY)
    async with engine_with(ACCEPT, route=SOON | {"audit_percent": 100}) as engine:
        await streamed(engine, gate.set, messages=STORY_WANTED)
        record = await log.final.get()
    assert (record.reason_code, record.agrees) == ("released_early", True)


async def test_a_reflection_that_comes_too_late_is_cancelled_and_entered(engine_with, upstream, log):
    upstream.script("small", chain(18), chain(19), STALL)
    upstream.script("large", chain(18))
    policy = {"samples": {"min": 2, "max": 2}, "escalate": {"below": 0.1}, "reflect": {"below": 0.9}}
    async with engine_with(policy, route={"first_token_seconds": 1.5}) as engine:
        assert (await streamed(engine))[1]["served_by"] == "large"
    assert ("reflect", "cancelled") in [(call["purpose"], call["outcome"]) for call in log.decisions[0].calls]


async def test_a_route_with_no_large_model_can_release_too(engine_with, upstream, gate):
    upstream.script("small", story_behind(gate))
    async with engine_with({"open_ended": "accept"}, route=SOON | {"escalate_to": []}) as engine:
        assert (await streamed(engine, gate.set, messages=STORY_WANTED))[0] == STORY


async def test_a_released_stream_that_breaks_fails_the_request(engine_with, upstream, log, gate):
    upstream.script("small", lambda body: Say(STORY, gate=gate, cut_after=4) if body.get("stream") else STALL)
    upstream.script("large", STALL)
    async with engine_with(ACCEPT, route=SOON) as engine:
        with pytest.raises(RequestError):
            await streamed(engine, gate.set, messages=STORY_WANTED)
    assert log.decisions[0].status == "failed"


@pytest.mark.parametrize(
    ("policy", "body"),
    [
        (ADAPTIVE, {"messages": STORY_WANTED}),
        (ADAPTIVE | {"open_ended": "escalate"}, {"messages": STORY_WANTED}),
        (ACCEPT | {"prompt": "steps"}, {"messages": STORY_WANTED}),
        (ACCEPT, {}),
        (ACCEPT, {"messages": STORY_WANTED, "guided_regex": "Once.*"}),
        (ACCEPT, {"messages": user("Find the remainder of the ninth prime over five.")}),
        (ACCEPT, {"messages": STORY_WANTED, "response_format": {"type": "json_object"}}),
        (ACCEPT, {"messages": STORY_WANTED, "tools": [{"type": "function", "function": {"name": "save"}}]}),
    ],
)
async def test_nothing_else_is_released(engine_with, upstream, policy, body):
    upstream.script("small", lambda body: STORY if body.get("stream") else STALL)
    upstream.script("large", Say("The large reply.", delay=0.2))
    async with engine_with(policy, route=SOON) as engine:
        assert (await streamed(engine, **body))[1]["served_by"] == "large"


@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_an_opening_that_is_known_to_be_cut_is_not_released(engine_with, upstream, finish):
    upstream.script("small", lambda body: Say(STORY, finish) if body.get("stream") else STALL)
    upstream.script("large", "The large reply.")
    async with engine_with(ACCEPT, route={"first_token_seconds": 1}) as engine:
        assert (await streamed(engine, messages=STORY_WANTED))[1]["served_by"] == "large"


async def test_a_client_that_switches_escalation_off_waits_for_the_samples(engine_with, upstream):
    upstream.script("small", Say(chain(18), delay=0.2)).script("large", chain(19))
    async with engine_with(route=SOON) as engine:
        assert (await streamed(engine, allroads={"escalate": None}))[0] == chain(18)
    assert not upstream.bodies("large")


async def test_a_large_model_that_was_waited_for_in_vain_is_not_waited_for_again(engine_with, upstream):
    upstream.script("small", after_large_is_asked(upstream, chain(18))).script("large", STALL)
    async with engine_with(route={"first_token_seconds": 0.3}) as engine:
        assert (await streamed(engine))[0] == chain(18)

        # A reload keeps what was measured. With nothing measured, the next request would call the large
        # model while its samples are slow, and then wait minutes for its first token.
        await engine.reload(engine_with(route=LATE).config)
        upstream.script("small", Say(chain(18), delay=0.3))
        assert (await asyncio.wait_for(streamed(engine), 60))[0] == chain(18)
    assert len(upstream.bodies("large")) == 1


@pytest.mark.parametrize(
    ("thinking", "served_by"), [({}, "small"), ({"thinking": {"type": "adaptive"}}, "large")]
)
def test_thinking_is_a_first_token_only_for_a_client_that_sees_it(serve, upstream, gate, thinking, served_by):
    upstream.script("small", STALL if thinking else after_large_is_asked(upstream, Say(chain(18), delay=0.3)))
    upstream.script(
        "large", Say(chain(18), message={"reasoning_content": "Hm."}, gate=None if thinking else gate)
    )
    body = BODY | {"stream": True, "max_tokens": 5000} | thinking
    assert serve(route=SOON).send("/v1/messages", body).headers["x-allroads-served-by"] == served_by


async def test_a_streamed_sample_that_is_decided_in_time_is_served_whole(engine_with, upstream):
    upstream.script("small", STORY).script("large", "The large reply.")
    async with engine_with(ACCEPT, route=LATE) as engine:
        text, report = await streamed(engine, messages=STORY_WANTED)
    assert (text, report["reason"]) == (STORY, "open-ended")
    assert sorted(bool(body.get("stream")) for body in upstream.bodies("small")) == [False, True]


@pytest.mark.parametrize(("log_odds", "is_released"), [(6, True), (-6, False)])
async def test_a_learned_policy_releases_what_its_estimate_would_accept(
    engine_with, upstream, gate, log_odds, is_released
):
    policy = PolicySettings.model_validate(tuned()).model_dump(exclude_defaults=True) | {
        "open_ended": "check"
    }
    policy["tuned"] |= {"answer": {"bias": log_odds}, "lone_prose": True}
    for name in POOL:
        upstream.script(name, story_behind(gate))
    upstream.script("large", Say("The large reply.", delay=0.3))
    keys = {"route": SOON | {"sample": POOL}, "models": {name: {} for name in POOL}}
    async with engine_with(policy, **keys) as engine:
        _, report = await streamed(engine, gate.set, messages=STORY_WANTED)
    assert report["reason"] == ("streamed unchecked" if is_released else "not decided in 0.05 s")


async def test_a_shadow_route_counts_what_the_clock_would_cost(engine_with, upstream, log):
    upstream.script("small", STALL).script("large", chain(18))
    async with engine_with(route=SOON | {"shadow": True}) as engine:
        await streamed(engine)
        record = await log.final.get()
    assert (record.action, record.reason_code) == ("escalate", "first_token_due")
    assert record.shadow_cost_usd > record.cost_usd
    assert len(upstream.bodies("large")) == 1


async def test_a_shadow_route_pays_for_an_early_call_that_would_have_run_to_its_end(
    engine_with, upstream, log
):
    upstream.script("small", Say(chain(18), delay=1)).script("large", chain(18))
    async with engine_with(route=LATE | {"shadow": True}) as engine:
        engine.open(BODY).context.routing.models["large"].sizes.add_first_token(10, 300, thinking_counts=True)
        await streamed(engine)
        record = await log.final.get()
    assert record.action == "accept"
    assert record.shadow_cost_usd == pytest.approx(record.cost_usd + 2 * 30 / 1e6)


def test_the_lead_is_that_of_slow_streams_with_prompts_as_long():
    sizes = SizeEstimates()
    assert sizes.first_token_seconds(100, thinking_counts=True) is None
    for tenths in [*range(1, 11), 300]:
        sizes.add_first_token(100, tenths / 10, thinking_counts=True)
    assert sizes.first_token_seconds(500, thinking_counts=True) == 1.0
    assert sizes.first_token_seconds(500, thinking_counts=False) is None
    assert sizes.first_token_seconds(50_000, thinking_counts=True) is None


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ({"first_token_seconds": 0}, "greater than 0"),
        ({"first_token_seconds": 1, "escalate_to": []}, "since it has first_token_seconds"),
    ],
)
def test_a_time_that_cannot_be_kept_is_refused(upstream, route, message):
    with pytest.raises(InputError, match=message):
        load_config(config_for(upstream, "", {"samples": {"max": 3}}, route=route))
