"""Serves a recording's questions through the engine, with the recorded replies in place of the models."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from allroads.backends.purpose import Purpose
from allroads.backends.replay import ReplayBackend
from allroads.config import Config
from allroads.config.models import ModelSettings
from allroads.engine import Delivery, Engine
from allroads.engine.ledger import Ending
from allroads.errors import InputError, RequestError
from allroads.policy import build_policy
from allroads.policy.settings import PolicySettings
from allroads.recording.format import Reply, Row, pool_of

# Costs are worked out from tokens, so the engine needs no real price. The address is never used.
_REPLAYED = {"base_url": "http://replay.invalid", "price": {"input": 0, "output": 0}}


@dataclass(frozen=True, slots=True)
class Replayed:
    """What the proxy did with one question."""

    reply: Reply | None = None
    """The recorded reply that it served."""
    leader: Reply | None = None
    """The sample with the small models' answer."""
    confidence: float | None = None
    samples: int = 0
    reflected: bool = False
    escalated: bool = False
    small_tokens: int = 0
    large_tokens: int = 0
    ran_out: bool = False
    """Whether it made a call for which nothing was recorded."""


class _Stage:
    """A configuration whose models are all recorded, but for a live judge if there is one."""

    def __init__(self, pool: Sequence[str], policy: PolicySettings, judge: ModelSettings | None) -> None:
        # Longer than every recorded name, so that none can be taken.
        self._route, self._large, judging = ("/".join([*pool, role]) for role in ("route", "large", "judge"))
        self.backends = {name: ReplayBackend[Reply](name) for name in (*pool, self._large)}
        self._feedback = policy.reflection.feedback
        models: dict[str, object] = {name: {"model": name, **_REPLAYED} for name in self.backends}
        route = {"sample": pool, "escalate_to": self._large, "policy": policy}
        if policy.matcher == "llm":
            models[judging], route["judge"] = judge, judging
        self.config = Config.model_validate({"models": models, "routes": {self._route: route}})

    async def serve(self, engine: Engine, row: Row) -> Replayed:
        reflection = [row.reflections[self._feedback]] if self._feedback in row.reflections else []
        for name, backend in self.backends.items():
            own = row.large if name == self._large else (reply for reply in row.small if reply.model == name)
            backend.cue(own, reflection)
        delivery = engine.open(
            {"model": self._route, "messages": [{"role": "user", "content": row.question}]}
        )
        try:
            await delivery.whole()
        except RequestError:
            return Replayed(ran_out=True)
        return self._read(delivery, row)

    def _read(self, delivery: Delivery, row: Row) -> Replayed:
        outcome = delivery.outcome
        assert outcome.reply and outcome.decision
        calls = [call for call in delivery.context.calls.ledger.calls if call.outcome == Ending.OK]
        given = {key: reply for backend in self.backends.values() for key, reply in backend.given.items()}
        purposes = [call.purpose for call in calls]
        tokens = [(call.model == self._large, call.usage.prompt + call.usage.completion) for call in calls]
        leader = None
        if outcome.assessment.leader and outcome.decision.confidence is not None:
            *earlier, source = (s.source for s in outcome.samples[: outcome.assessment.leader.samples[0] + 1])
            leader = [reply for reply in row.small if reply.model == source][earlier.count(source)]
        return Replayed(
            reply=given[outcome.reply.raw["id"]],
            leader=leader,
            confidence=outcome.decision.confidence,
            samples=purposes.count(Purpose.SAMPLE),
            reflected=Purpose.REFLECT in purposes,
            escalated=any(is_large for is_large, _ in tokens),
            small_tokens=sum(count for is_large, count in tokens if not is_large),
            large_tokens=sum(count for is_large, count in tokens if is_large),
            ran_out=any(backend.refused for backend in self.backends.values()),
        )


def check_replayable(
    rows: Sequence[Row], name: str, policy: PolicySettings, judge: ModelSettings | None
) -> None:
    try:
        build_policy(policy, pool_of(rows))
    except ValueError as misfit:
        raise InputError(f"the policy {name} does not fit this recording: {misfit}") from None
    if policy.matcher == "llm" and judge is None:
        raise InputError(
            f"the policy {name} has the llm matcher, whose judge is a live model. Give --config."
        )
    kind = policy.reflection.feedback
    reflects = policy.reflect or (policy.tuned and policy.tuned.reflection)
    if reflects and not any(kind in row.reflections for row in rows):
        raise InputError(
            f"the policy {name} reflects, and this recording holds no {kind} reflections. "
            f"Make one with `allroads record --reflect {kind}`."
        )


def replay(
    rows: Sequence[Row],
    policy: PolicySettings,
    judge: ModelSettings | None = None,
    advance: Callable[[], None] = lambda: None,
) -> list[Replayed]:
    """In the recording's order, from empty windows, as on a proxy's first day."""

    async def serve_all() -> None:
        stage = _Stage(pool_of(rows), policy, judge)
        async with Engine(stage.config, backends=stage.backends, inline=True) as engine:
            for row in rows:
                results.append(await stage.serve(engine, row))
                advance()

    results: list[Replayed] = []
    asyncio.run(serve_all())
    return results
