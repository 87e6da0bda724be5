"""The sampling loop, which `serve`, `eval` and `tune` all run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from allroads.confidence.samples import Assessment
from allroads.policy.protocol import Action, Draw, History, Policy, Seen, Verdict
from allroads.policy.reasons import Reason, Why


class Samples(Protocol):
    """One request's samples, live or recorded."""

    @property
    def pool(self) -> Sequence[str]: ...

    @property
    def all_failed(self) -> bool:
        """Some were asked for, and none came."""

    @property
    def may_draw_more(self) -> bool: ...

    async def draw(self, sources: Sequence[str]) -> None: ...

    async def score(self) -> Seen:
        """All that were drawn so far."""

    async def compare_whole(self) -> Assessment: ...

    def are_cut_by_client(self, assessment: Assessment) -> bool: ...


@dataclass(frozen=True, slots=True)
class Conclusion:
    verdict: Verdict
    seen: Seen
    by: tuple[Policy, History] | None = None
    """None where the verdict was not the policy's, and so teaches it nothing."""

    @property
    def assessment(self) -> Assessment:
        return self.verdict.assessment or self.seen.assessment

    def learn(self) -> None:
        if self.by:
            self.by[0].learn(self.seen, self.verdict, self.by[1])

    def settle(self, large_tokens: int) -> None:
        if self.by:
            self.by[0].settle(self.seen, large_tokens, self.by[1])


async def sample_until_decided(
    policy: Policy, open_ended: str, samples: Samples, history: History
) -> Conclusion:
    """Writes nothing to `history`: whoever acts on the conclusion has the policy learn from it."""
    seen = await samples.score()
    move = policy.next(seen, history)
    while isinstance(move, Draw):
        await _draw_from_any(samples, move.sources)
        seen = replace(await samples.score(), waves=seen.waves + 1)
        if samples.all_failed:
            return Conclusion(Verdict(Action.ESCALATE, Reason(Why.SAMPLES_FAILED)), seen)
        if seen.assessment.open_ended:
            return await _open_ended(policy, open_ended, samples, seen, history.part("open-ended"))
        if seen.assessment.leader is None and samples.are_cut_by_client(seen.assessment):
            return Conclusion(Verdict(Action.ACCEPT, Reason(Why.CUT_BY_CLIENT)), seen)
        move = policy.next(seen, history) if samples.may_draw_more else policy.conclude(seen, history)
    if seen.assessment.unfinished:
        # Answers that were kept apart for want of time say nothing of the question.
        doubt = move.reason if move.action == Action.ACCEPT else Reason(Why.COMPARISON_UNFINISHED)
        return Conclusion(replace(move, reason=doubt), seen)
    return Conclusion(move, seen, (policy, history))


async def _draw_from_any(samples: Samples, sources: Sequence[str]) -> None:
    """While no sample has come, other members of the pool stand in, as part of the same wave."""
    await samples.draw(sources)
    untried = [name for name in dict.fromkeys(samples.pool) if name not in sources]
    while samples.all_failed and untried:
        await samples.draw(untried[: len(sources)])
        del untried[: len(sources)]


async def _open_ended(
    policy: Policy, setting: str, samples: Samples, seen: Seen, history: History
) -> Conclusion:
    """For replies with no short answer. Their scores are on another scale, so they have a history apart."""
    if setting != "consensus":
        return Conclusion(Verdict(Action(setting), Reason(Why.OPEN_ENDED)), seen)
    seen = replace(seen, assessment=await samples.compare_whole())
    verdict = policy.conclude(seen, history)
    verdict = Verdict(verdict.action, verdict.reason._replace(whole_replies=True))
    return Conclusion(verdict, seen, (policy, history))
