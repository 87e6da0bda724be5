"""A promise in the engine. It is of 50%, so that the warm-up is a hundred requests."""

import asyncio
import itertools
import json
import random
import shutil
import threading
from pathlib import Path

import pytest

from allroads.config import load_config
from allroads.engine import Engine, promise
from allroads.engine.engine import configured_store
from allroads.errors import InputError, RequestError
from allroads.files import read_yaml
from allroads.promise import rules, sync
from allroads.promise.plan import promise_id
from tests.engine.support import Log
from tests.state.support import RedisServer
from tests.support import STALL, Say, chain, config_for, fail, tokens, tool_call, user

PROMISE = {"max_worse_percent": 50}


@pytest.fixture(autouse=True)
def quick_and_seeded(monkeypatch, upstream):
    monkeypatch.setattr(sync, "SYNC_SECONDS", 0.005)
    monkeypatch.setattr(sync, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(promise, "_coins", random.Random(0))
    # Only the tests of learning get as far as a fit.
    monkeypatch.setattr(rules, "FIRST_CASES", 10_000)
    upstream.script("small", chain(18)).script("large", chain(18))


@pytest.fixture
def config(upstream, tmp_path):
    def build(models=None, **route):
        data = config_for(upstream, tmp_path, "balanced", route={"promise": PROMISE, **route}, models=models)
        return load_config(data)

    return build


class Served:
    """An engine on the shared store."""

    def __init__(self, config):
        self.log = Log()
        self.engine = Engine(config, observer=self.log, store=configured_store(config))

    async def __aenter__(self):
        await self.engine.__aenter__()
        return self

    async def __aexit__(self, *_):
        await self.engine.__aexit__()

    async def ask(self, count=1, content=None, **body):
        """Their final records."""
        records = []
        for turn in range(count):
            messages = user(content(turn)) if content else user()
            await self.engine.complete({"model": "auto", "messages": messages, **body})
            records.append(await self.log.final.get())
            await asyncio.sleep(0.002)
        return records

    async def status(self, until=lambda status: True):
        async with asyncio.timeout(60):
            await asyncio.sleep(0.05)
            while not until(self.engine.promises[0]):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return self.engine.promises[0]

    @property
    def sync(self):
        return self.engine._services.promises[promise_id(self.engine.config, "auto")]

    async def warm(self):
        """Earn the credit of 170 requests, without making them."""
        for _ in range(170):
            self.sync.credit.record_answer(cheaply=False)
        await self.status(lambda status: status.counts["requests"] >= 170)


@pytest.fixture
def no_training_cases(monkeypatch):
    """For tests that are not about learning. Each case takes several more calls."""
    monkeypatch.setattr(rules, "case_chance", lambda *_: 0)


def cheap(records):
    return sum(record.served_by == "small" for record in records) / len(records)


async def test_it_starts_with_the_large_model_and_then_checks_a_tenth(config):
    async with Served(config()) as served:
        first = await served.ask(60)
        assert {(record.served_by, record.samples) for record in first} == {("large", 0)}
        status = await served.status(lambda status: status.counts["requests"] == 60)
        assert (status.state, status.requests_left) == ("warming_up", 40)
        await served.ask(110)
        later = await served.ask(150)
        assert 0.8 < cheap(later) < 0.97
        checked = {(r.reason_code, r.chance_up, r.cheap_was_worse) for r in later if r.served_by == "large"}
        assert checked == {("promise_check", 0.1, False)}
        status = await served.status(lambda status: status.counts["requests"] == 320)
    assert (status.state, status.estimated_worse_percent, status.large_differs_percent) == ("holding", 0, 0)


@pytest.mark.parametrize("written", [20, 200], ids=["as long as the large model's", "wordy"])
async def test_the_saving_is_what_the_upstream_billed(config, upstream, written):
    upstream.script("small", Say(chain(18), usage=tokens(10, written)))
    async with Served(config()) as served:
        await served.ask(10)
        await served.warm()
        assert cheap(await served.ask(40)) > 0.5
        status = await served.status(lambda status: status.counts["requests"] == 220)
    assert status.saved_usd == pytest.approx(50 * 20 * 30 / 1e6 - upstream.bill())


async def test_a_rung_that_stands_in_for_the_large_model_is_charged(config, upstream):
    upstream.script("large", fail(400)).script("middle", chain(18))
    middle = {"middle": {"price": {"input": 4, "output": 4}}}
    async with Served(config(middle, ladder="middle", escalate_to=["large", "middle"])) as served:
        await served.ask(3)
        assert (await served.status(lambda status: status.counts["forced"] == 3)).state == "suspended"


async def test_a_signed_call_that_would_bind_its_loop_to_a_cheap_model_is_escalated(config, upstream):
    signed = tool_call("count", "{}", extra_content={"google": {"thought_signature": "opaque"}})
    tools = [{"type": "function", "function": {"name": "count"}}]
    async with Served(
        config({"other": {"price": {"input": 1, "output": 1}}}, sample=["small", "other"])
    ) as served:
        upstream.script("other", chain(18))
        await served.warm()
        for model in ("small", "other"):
            upstream.script(model, Say(None, "tool_calls", {"tool_calls": [signed]}))
        assert cheap(await served.ask(10, tools=tools)) == 0


async def test_training_cases_that_fail_are_shown_and_not_tried_for_ever(config, upstream, monkeypatch):
    monkeypatch.setattr(rules, "FIRST_CASES", 10)
    upstream.script("small", fail(404))
    async with Served(config()) as served:
        records = await served.ask(60)
        assert "training case failed" in " ".join((await served.status()).summary)
    assert sum(len(record.calls) > 1 for record in records) < 25


@pytest.mark.usefixtures("no_training_cases")
async def test_an_unreadable_account_stops_no_request_and_lets_no_cheap_reply_through(config):
    async with Served(config()) as served:
        await served.engine.store.write_documents(
            promise_id(config(), "auto"), {"account": b"?", "plan": b"?"}
        )
    async with Served(config()) as served:
        assert cheap(await served.ask(120)) == 0


@pytest.mark.parametrize("policy", ["balanced", {"open_ended": "accept"}])
@pytest.mark.usefixtures("no_training_cases")
async def test_worse_replies_cause_more_escalations_though_the_samples_agree_or_go_unchecked(
    config, upstream, policy
):
    async with Served(config(policy=policy)) as served:
        await served.warm()
        upstream.script("small", "Nobody has ever counted them, I am afraid.")
        upstream.script("large", "There are a great many of them, and all are brown.")
        records = await served.ask(400, lambda _: "Write a line about eggs.")
        status = await served.status()
    assert cheap(records[:20]) > 0.7
    assert 0.3 < cheap(records[200:]) < 0.6
    assert status.state == "tightening"


@pytest.mark.parametrize(
    ("verdict", "worse"), [("Verdict: tie", False), ("Who knows?", True), (fail(500), True)]
)
async def test_a_reply_that_differs_is_charged_unless_the_grader_clears_it(config, upstream, verdict, worse):
    grading = {"grader": {"price": {"input": 1, "output": 1}}}
    async with Served(config(grading, grader="grader")) as served:
        await served.warm()
        upstream.script("small", chain(17)).script("grader", verdict)
        before = (await served.status()).balance
        while (record := (await served.ask())[0]).served_by == "small":
            pass
        assert record.cheap_was_worse is worse
        status = await served.status(lambda status: status.counts["checked"])
        earned = 0.5 * (status.counts["requests"] - 170)
        await served.status(lambda status: (status.balance < before + earned - 1) == worse)
    assert (status.counts["found_worse"], status.counts["checks_failed"]) == (worse, 0)


@pytest.mark.usefixtures("no_training_cases")
async def test_an_outage_that_forces_cheap_replies_suspends_it_until_they_are_made_up_for(config, upstream):
    async with Served(config()) as served:
        upstream.script("large", fail(400))
        assert all(record.degraded for record in await served.ask(4))
        status = await served.status(lambda status: status.counts["forced"] == 4)
        assert (status.state, status.bound_percent, status.requests_left) == ("suspended", None, 104)
        assert "not kept" in status.summary[0]
        upstream.script("large", chain(18))
        assert cheap(await served.ask(103)) == 0
        await served.ask(10)
        status = await served.status(lambda status: status.state != "suspended")
    assert "suspended earlier, for 4 replies" in status.summary[1]


async def test_a_budget_outranks_it(config):
    async with Served(config(budget={"usd": 0.005, "when_spent": "small_only"})) as served:
        assert cheap((await served.ask(30))[-15:]) == 1
        assert (await served.status(lambda status: status.counts["forced"])).state == "suspended"


async def test_bypass_rules_and_overrides_earn_nothing_and_are_counted(config):
    async with Served(config()) as served:
        with pytest.raises(RequestError, match="allows no policy overrides"):
            await served.ask(allroads={"escalate": None})
    async with Served(config(bypass={"starts_with": "Title"}, overrides={"allow": True})) as served:
        records = await served.ask(allroads={"escalate": None}) + await served.ask(2, lambda _: "Title this.")
        status = await served.status(lambda status: status.counts["uncovered"] == 3)
    assert cheap(records) == 1
    assert (status.state, status.counts["requests"]) == ("warming_up", 0)


async def test_several_choices_go_to_the_large_model(config):
    async with Served(config()) as served:
        await served.warm()
        assert cheap(await served.ask(3, n=8)) == 0


async def test_the_balance_survives_a_restart_and_is_shared(config):
    async with Served(config()) as served:
        await served.warm()
        balance = (await served.status()).balance
    async with Served(config()) as one, Served(config()) as other:
        assert (await other.status()).balance == pytest.approx(balance)
        await asyncio.sleep(0.3)
        assert cheap(await one.ask(20)) > 0.5 < cheap(await other.ask(20))
        assert await one.status(lambda status: status.counts["requests"] == 210)


def test_a_changed_model_grader_or_comparer_starts_new_evidence(config):
    changed = [
        config(),
        config({"small": {"model": "newer"}}),
        config({"large": {"params": {"reasoning_effort": "low"}}}),
        config(grader="large"),
        config(policy={"json_fields": ["label"]}),
        config(promise={"max_worse_percent": 5}),
    ]
    assert len({promise_id(each, "auto") for each in changed}) == len(changed)
    same = config({"large": {"api_key": "rotated", "price": {"input": 9, "output": 9}}}, audit_percent=1)
    assert promise_id(same, "auto") == promise_id(changed[0], "auto")


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ({"promise": {"max_worse_percent": 0}}, "above 0 and under 100"),
        ({"promise": {"max_worse_percent": 5, "confidence": 1}}, "from 0.5 to under 1"),
        ({"promise": {}}, "max_worse_percent: is required"),
        ({"escalate_to": "free"}, "'free' is free"),
        ({"shadow": True}, "Keep one of them"),
        ({"ladder": "unpriced"}, "promise: the price of 'unpriced' is unknown"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused(config, route, message):
    with pytest.raises(InputError, match=message):
        Engine(config({"unpriced": {}, "free": {"price": {"input": 0, "output": 0}}}, **route))


async def test_it_learns_from_its_own_traffic_keeps_no_text_and_remembers(
    config, upstream, monkeypatch, tmp_path
):
    monkeypatch.setattr(rules, "FIRST_CASES", 80)
    monkeypatch.setattr(rules, "ASK_TWICE_SHARE", 0)
    upstream.script("small", lambda body: chain(17 if "Heraldry" in json.dumps(body) else 18))

    def topic(turn):
        return f"{'Heraldry' if turn % 3 == 0 else 'Groceries'}: how many eggs are in lot {turn}?"

    promised = config(promise={"max_worse_percent": 20, "confidence": 0.5})
    async with Served(promised) as served:
        await served.ask(200, topic)
        await served.status(lambda _: served.sync.plan)
    async with Served(promised) as served:
        records = await served.ask(90, topic)
    # The route's own policy would serve them all, as the samples agree.
    assert cheap(records[::3]) == 0
    assert cheap(records[1::3]) > 0.6
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("state.db*")).lower()
    assert b"case 0" in stored
    assert not any(word in stored for word in (b"heraldry", b"eggs"))


async def test_where_it_saves_nothing_it_says_so_and_stops_sampling(config, upstream, monkeypatch):
    monkeypatch.setattr(rules, "FIRST_CASES", 60)
    answers = itertools.cycle([18, 17, 19])
    upstream.script("large", lambda _: chain(next(answers)))
    async with Served(config(promise={"max_worse_percent": 5})) as served:
        await served.ask(70)
        status = await served.status(lambda status: status.saves_nothing)
    assert status.would_save_at_percent > 10
    assert status.large_differs_percent == 100
    assert any("saves nothing" in sentence for sentence in status.summary)


@pytest.mark.usefixtures("no_training_cases")
async def test_replicas_share_it_in_redis_and_spend_only_what_they_hold_while_that_is_down(
    config, upstream, tmp_path
):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    (server := RedisServer(tmp_path)).start()
    shared = config().model_copy(update={"state": server.url})
    try:
        async with Served(shared) as one, Served(shared) as other:
            await one.warm()
            await other.status(lambda status: status.state == "holding")
            await asyncio.sleep(0.5)
            assert cheap(await other.ask(20)) > 0.4
            server.stop()
            upstream.script("small", chain(17))
            records = await other.ask(200)
            assert cheap(records[150:]) == 0
            assert other.engine.store.problem
    finally:
        server.stop()


async def test_it_learns_to_use_the_routes_ladder(config, upstream, monkeypatch):
    monkeypatch.setattr(rules, "FIRST_CASES", 60)
    guesses = itertools.count(100)
    upstream.script("small", lambda _: chain(next(guesses))).script("middle", chain(18))
    async with Served(config({"middle": {"price": {"input": 4, "output": 4}}}, ladder="middle")) as served:
        await served.ask(65)
        await served.warm()
        await served.status(lambda _: served.sync.plan)
        records = await served.ask(40)
    assert sum(record.served_by == "middle" for record in records) > 25


async def test_a_tuned_policy_decides_at_first_and_streams_are_checked_too(config, upstream):
    start = read_yaml(Path(__file__).parents[1] / "stored/version-1/tuned-minimal.yaml")
    pool = {name: {"price": {"input": 1, "output": 1}} for name in ("good", "fair")}
    upstream.script("good", chain(17)).script("fair", chain(17))
    async with Served(config(pool, sample=list(pool), policy=start)) as served:
        await served.warm()
        records = []
        for _ in range(60):
            async for _ in served.engine.open({"model": "auto", "messages": user(), "stream": True}).chunks():
                pass
            records.append(await served.log.final.get())
    assert {(record.reason_code, record.cheap_was_worse) for record in records} >= {
        ("nothing_worth_it", None),
        ("promise_check", True),
    }


@pytest.mark.parametrize(
    ("coin", "large_says", "expected"),
    [
        (0.99, "another story", ("small", "released_early", None)),
        (0.0, "another story", ("large", "promise_check", True)),
        (0.0, "the same story", ("large", "promise_check", False)),
    ],
)
@pytest.mark.usefixtures("no_training_cases")
async def test_a_stream_that_is_released_early_is_spot_checked_like_any_cheap_reply(
    upstream, tmp_path, monkeypatch, coin, large_says, expected
):
    story, gate = "Once the keeper of the lighthouse had gone, the gulls minded the lamp.", threading.Event()
    route = {"promise": PROMISE, "first_token_seconds": 0.05}
    async with Served(
        load_config(config_for(upstream, tmp_path, {"open_ended": "accept"}, route=route))
    ) as served:
        await served.warm()
        monkeypatch.setattr(promise._coins, "random", lambda: coin)
        upstream.script("small", lambda body: Say(story, gate=gate) if body.get("stream") else STALL)
        upstream.script(
            "large", Say(story if "same" in large_says else "A whale sang to Oslo for a year.", delay=0.5)
        )
        body = {"model": "auto", "messages": user("Write a story about a lighthouse."), "stream": True}
        async for _ in served.engine.open(body).chunks():
            gate.set()
        record = await served.log.final.get()
        status = await served.status(lambda status: status.counts["requests"] == 171)
    assert (record.served_by, record.reason_code, record.cheap_was_worse) == expected
    assert (record.chance_up, status.counts.get("forced", 0)) == (0.1, 0)
