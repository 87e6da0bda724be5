"""The same faults through streamed and whole requests, over loopback and on a clock that skips every wait."""

import asyncio
import dataclasses
import random
import selectors
import time
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from allroads import RequestError
from allroads.config import load_config
from allroads.engine import Engine
from allroads.engine.money import budgets
from tests.engine.support import BODY, Log
from tests.support import STALL, Say, Upstream, chain, config_for, fail, tokens

FAULTS = {
    "error": fail(500),
    "busy": fail(429, headers={"Retry-After": "1"}),
    "refusal": fail(400),
    "revoked": fail(401),
    "stall": STALL,
    "blank": Say("\n"),
    "cut early": Say(chain(18), cut_after=1),
}
REPLIES = {str(answer): Say(chain(answer), usage=tokens(40, 7 * answer)) for answer in (18, 19, 20)}
SCRIPTS = {**FAULTS, **REPLIES, "cut late": Say(chain(18), cut_after=5)}
ROUTES = {
    "cascade": {},
    "reflection": {"policy": {"samples": {"min": 3, "max": 3}, "reflect": {"below": 0.9}}},
    "audited": {"audit_percent": 100},
    "shadow": {"shadow": True},
    "bypass": {"bypass": {"contains": "eggs", "to": "large"}},
    "capped": {"budget": {"usd": 0.002}},
}


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        ready = super().select(0) or (timeout != 0 and super().select(0.002)) or []
        self.now += 0 if ready else timeout or 0
        return ready


async def ask(engine, stream):
    delivery = engine.open({**BODY, "stream": stream})
    try:
        if not stream:
            return (await delivery.whole())["choices"][0]["message"]["content"], delivery.report
        chunks = [chunk async for chunk in delivery.chunks()]
    except RequestError as error:
        return error.status, None
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks), delivery.report


async def play(route, scripts, patience, stream):
    async with Upstream() as upstream:
        for model, names in scripts.items():
            # Each reply takes its own time, so that their order is certain.
            says = (SCRIPTS[name] for name in names)
            upstream.script(
                model, *(dataclasses.replace(s, delay=s.delay + 1 + i / 64) for i, s in enumerate(says))
            )
        config = config_for(
            upstream,
            "unused",
            {"samples": {"min": 2, "max": 4}, "escalate": {"below": 0.6}},
            route={"escalate_to": ["large", "large-2"], **ROUTES[route]},
            models={"large-2": {"price": {"input": 20, "output": 20}}},
            limits={"timeout_seconds": 60},
        )
        log, reply = Log(), ("hung up", None)
        async with Engine(load_config(config), observer=log, inline=True) as engine:
            with suppress(TimeoutError):
                reply = await asyncio.wait_for(ask(engine, stream), patience)
            record = await log.final.get()

    counted = sum(call["cost_usd"] for call in record.calls if not call["estimated"])
    assert counted == pytest.approx(upstream.bill())
    assert record.cost_usd + record.audit_cost_usd == pytest.approx(counted + record.estimated_usd)
    assert len(record.calls) == len(upstream.received)
    abandoned = sum(call.cancelled for call in upstream.received)
    assert sum(call["estimated"] and call["cost_usd"] > 0 for call in record.calls) >= abandoned
    assert (record.status == "ok") == (reply[1] is not None)
    return reply, record


def run(*case):
    clock = Clock()
    random.seed(0)
    with (
        patch.object(time, "monotonic", lambda: clock.now),
        # Every timer costs the clock a real wait, and a call can poll a budget for a minute.
        patch.object(budgets, "_POLL_SECONDS", 0.37),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
    ):
        return runner.run(play(*case))


def comparable(reply, record):
    """Without ids and times, or estimates, for which a stream has more to go on."""
    content, report = reply
    fields = dataclasses.asdict(record) | {"id": None, "time": None, "latency_ms": None}
    fields["calls"] = [
        (call["model"], call["purpose"], call["outcome"]) if call["estimated"] else call
        for call in record.calls
    ]
    if record.estimated_usd:
        fields = {key: value for key, value in fields.items() if not key.endswith(("_usd", "_tokens"))}
        report = report and report | {"cost_usd": None, "usage": None}
    return content, report and report | {"id": None}, fields


def scripts(faults):
    def of(longest):
        return st.lists(
            st.sampled_from(list(REPLIES)) | st.sampled_from(faults), min_size=1, max_size=longest
        )

    return st.fixed_dictionaries({"small": of(6), "large": of(2), "large-2": of(2)})


PATIENCE = st.none() | st.sampled_from([0.5, 1.5, 2.5, 3.5, 10, 45])


@settings(max_examples=150)
@given(st.sampled_from(list(ROUTES)), scripts(list(FAULTS)), PATIENCE)
@example("cascade", {"small": ["18", "19", "20"], "large": ["blank"], "large-2": ["blank"]}, None)
@example("cascade", {"small": ["18", "19", "20"], "large": ["stall"], "large-2": ["18"]}, 10)
def test_a_stream_and_a_whole_reply_agree_and_the_ledger_is_the_bill(route, scripted, patience):
    whole, streamed = (comparable(*run(route, scripted, patience, stream)) for stream in (False, True))
    assert streamed == whole


@settings(max_examples=40)
@given(st.sampled_from(list(ROUTES)), scripts(["cut late", "error"]), PATIENCE, st.booleans())
def test_a_reply_that_is_cut_midway_is_never_served_as_whole(route, scripted, patience, stream):
    """Here the two may part: a whole request can still turn to the next model."""
    (content, _), record = run(route, scripted, patience, stream)
    assert record.status != "ok" or content in {say.content for say in REPLIES.values()}
