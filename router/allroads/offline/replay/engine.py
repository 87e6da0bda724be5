"""Serves a recording's requests through the engine, with the recorded replies in place of the models."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from allroads.config import Config
from allroads.config.models import ModelSettings
from allroads.engine import Delivery, Engine
from allroads.engine.money.ledger import Ending
from allroads.engine.request.parse import estimate_prompt
from allroads.engine.sampling import prompts
from allroads.errors import InputError, RequestError
from allroads.models.backend import Purpose
from allroads.models.price_table import find_prices
from allroads.offline.recording.format import RecordedReply, RecordedRequest, pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.backend import ReplayBackend
from allroads.offline.replay.live_judge import LiveJudge
from allroads.policy import build_policy
from allroads.policy.protocol import Action
from allroads.policy.settings import PolicySettings
from allroads.prices import Price
from allroads.schema import Json
from allroads.wire import text_of

# The address is never used. A model that has a recorded reply could take the request.
_REPLAYED = {"base_url": "http://replay.invalid", "images": True}
_FREE = Price(input=0, output=0)
# A recording holds one choice of each call, and not the tokens that a client may have asked for.
_NOT_REPLAYED = ("n", "logprobs", "top_logprobs")
_LACKING = {
    Purpose.LADDER: "a reply of",
    Purpose.CHECK: "a self-check by",
    Purpose.REFLECT: "a reflection by",
}


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """What the proxy did with one request."""

    reply: RecordedReply | None
    """The recorded reply that it served. None if the request failed."""
    leader: RecordedReply | None
    """The reply with the leading answer before any reflection or escalation."""
    confidence: float | None
    usd: float
    """Of every call, at the lineup's prices."""
    calls: int
    samples: int
    climbed: bool
    """Whether a middle model replied."""
    reflected: bool
    escalated: bool
    unchecked: bool
    """Whether a cheap reply was served with no check."""
    small_tokens: int
    """Of all calls but the large model's."""
    large_tokens: int
    ran_out: bool
    """Whether it asked for more samples than were recorded."""
    lacking: frozenset[str]
    """What else it asked for in vain, in words."""

    @property
    def served_by(self) -> str | None:
        return self.reply.model if self.reply else None


def _is_about(check: Json, reply: RecordedReply) -> bool:
    sample = reply.sample()
    said = prompts.with_calls(sample.text, sample.tool_calls)
    return f" reply>\n{said}\n</" in text_of(check["messages"][-1]["content"])


def _ladder(lineup: PricedRecording, policy: PolicySettings) -> tuple[str, ...]:
    """A tuned policy may name a rung that was not recorded. Its calls to that one fail."""
    return (*lineup.ladder, *lineup.unrecorded_rungs) if policy.tuned else lineup.ladder


def _priced(judge: ModelSettings, lineup: PricedRecording) -> ModelSettings:
    """Where prices are not real, a judge counts as a small model."""
    small = lineup.prices[lineup.rows[0].small[0].model]
    price = find_prices({"": judge})[""] if lineup.is_in_dollars else small
    if price is None:
        raise InputError(f"the price of the judge, {judge.model}, is unknown. Set its `price` in the config.")
    return judge.model_copy(update={"price": price})


class _Stage:
    """A configuration whose models are all recorded, but for a live judge if there is one."""

    def __init__(self, lineup: PricedRecording, policy: PolicySettings, judge: LiveJudge | None) -> None:
        rows, pool, ladder = lineup.rows, pool_of(lineup.rows), _ladder(lineup, policy)
        large = rows[0].large[0].model
        # Longer than every recorded name, so that none can be taken.
        self._unused = "/".join([*pool, *ladder, large, ""])
        self._large = f"{self._unused}large" if large in (*pool, *ladder) else large
        prices = {name: lineup.prices.get(name, _FREE) for name in (*pool, *ladder)}
        prices[self._large] = lineup.large_price
        self.backends = {
            name: ReplayBackend[RecordedReply](name, estimate_prompt, _is_about) for name in prices
        }
        self._feedback = policy.reflection.feedback
        models: dict[str, object] = {
            name: {"model": name, "price": price, **_REPLAYED} for name, price in prices.items()
        }
        route = {"ladder": ladder, "escalate_to": self._large, "policy": policy}
        self.live: dict[str, LiveJudge] = {}
        if policy.matcher == "llm" and judge:
            self.live[f"{self._unused}judge"] = judge
            models[f"{self._unused}judge"] = _priced(judge.settings, lineup)
            route["judge"] = f"{self._unused}judge"
        # Models that were never asked the same request are no pool: each stands in for the route's small one.
        self._are_apart = not policy.tuned and all(len(pool_of([row])) == 1 for row in rows)
        pools = [(name,) for name in pool] if self._are_apart else [pool]
        routes = {self._route_of(each[0]): route | {"sample": each} for each in pools}
        self.config = Config.model_validate({"models": models, "routes": routes})

    def _route_of(self, small_model: str) -> str:
        return f"{self._unused}route/{small_model * self._are_apart}"

    async def serve(self, engine: Engine, row: RecordedRequest) -> ReplayResult:
        reflection = [row.reflections[self._feedback]] if self._feedback in row.reflections else []
        for name, backend in self.backends.items():
            cheap = (reply for reply in (*row.small, *row.middle) if reply.model == name)
            backend.cue(row.large if name == self._large else cheap, reflection)
        body = {key: value for key, value in row.request.items() if key not in _NOT_REPLAYED}
        delivery = engine.open(body | {"model": self._route_of(row.small[0].model)})
        # A request that fails serves nothing, and its calls are still paid for.
        with contextlib.suppress(RequestError):
            await delivery.whole()
        return self._read(delivery)

    def _read(self, delivery: Delivery) -> ReplayResult:
        outcome, ledger = delivery.outcome, delivery.context.calls.ledger
        decision, leader = outcome.decision, None
        calls = [call for call in ledger.calls if call.outcome == Ending.OK]
        given = {key: reply for backend in self.backends.values() for key, reply in backend.given.items()}
        purposes = [call.purpose for call in calls]
        tokens = [(call.model == self._large, call.usage.prompt + call.usage.completion) for call in calls]
        confidence = decision.confidence if decision else None
        if outcome.sampler and outcome.assessment.leader and confidence is not None:
            leading = outcome.sampler.replies[outcome.assessment.leader.samples[0]].reply
            leader = given[leading.raw["id"]] if leading else None
        assert ledger.cost_usd is not None
        return ReplayResult(
            reply=given[outcome.reply.raw["id"]] if outcome.reply else None,
            leader=leader,
            confidence=confidence,
            usd=ledger.cost_usd,
            calls=len(calls),
            samples=purposes.count(Purpose.SAMPLE),
            climbed=Purpose.LADDER in purposes,
            reflected=Purpose.REFLECT in purposes,
            escalated=any(is_large for is_large, _ in tokens),
            unchecked=bool(decision and decision.action == Action.ACCEPT and confidence is None),
            small_tokens=sum(count for is_large, count in tokens if not is_large),
            large_tokens=sum(count for is_large, count in tokens if is_large),
            ran_out=any(backend.refused - _LACKING.keys() for backend in self.backends.values()),
            lacking=frozenset(self._lacking()),
        )

    def _lacking(self) -> Iterator[str]:
        for name, backend in self.backends.items():
            yield from (f"{_LACKING[purpose]} {name}" for purpose in backend.refused & _LACKING.keys())
            if backend.lacked_logprobs:
                yield f"the log-probabilities of {name}"


def check_replayable(
    lineup: PricedRecording, name: str, policy: PolicySettings, judge: LiveJudge | None
) -> None:
    try:
        build_policy(policy, pool_of(lineup.rows), _ladder(lineup, policy))
    except ValueError as misfit:
        raise InputError(
            " ".join([f"the policy {name} does not fit this recording: {misfit}", *lineup.notes])
        ) from None
    if policy.matcher == "llm" and judge:
        _priced(judge.settings, lineup)
    kind = policy.reflection.feedback
    reflects = policy.reflect or (policy.tuned and policy.tuned.reflection)
    if reflects and not any(kind in row.reflections for row in lineup.rows):
        raise InputError(
            f"the policy {name} reflects, and this recording holds no {kind} reflections. "
            f"Make one with `allroads record --reflect {kind}`."
        )


def replay(
    recording: PricedRecording | Sequence[RecordedRequest],
    policy: PolicySettings,
    judge: LiveJudge | None = None,
    advance: Callable[[], None] = lambda: None,
) -> list[ReplayResult]:
    """In the recording's order, from empty windows, as on a proxy's first day. Bare rows have no prices."""
    lineup = recording if isinstance(recording, PricedRecording) else PricedRecording.unpriced(recording)

    async def serve_all() -> None:
        stage = _Stage(lineup, policy, judge)
        async with Engine(stage.config, backends={**stage.backends, **stage.live}, inline=True) as engine:
            for row in lineup.rows:
                results.append(await stage.serve(engine, row))
                advance()

    results: list[ReplayResult] = []
    asyncio.run(serve_all())
    return results
