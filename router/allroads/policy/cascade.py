"""The sampling loop, which `serve`, `eval` and `tune` all run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from allroads.confidence.samples import Assessment
from allroads.policy.protocol import Action, Draw, History, Policy, PolicyInput, Verdict
from allroads.policy.reasons import Reason, ReasonCode
from allroads.policy.settings import OpenEnded
from allroads.usage import Usage


class Samples(Protocol):
    """One request's samples, live or recorded."""

    @property
    def pool(self) -> Sequence[str]: ...

    @property
    def all_failed(self) -> bool:
        """Whether samples were asked for, and every call failed."""

    @property
    def may_draw_more(self) -> bool: ...

    async def draw(self, wanted: Draw) -> None: ...

    async def score(self) -> PolicyInput:
        """Score all the samples drawn so far."""

    async def are_cut_by_client(self, assessment: Assessment) -> bool:
        """Whether they are plain text that the client's token limit cut short, as it would any model's."""


@dataclass(frozen=True, slots=True)
class Conclusion:
    """The verdict at the end of sampling, with the input that it was based on."""

    verdict: Verdict
    seen: PolicyInput
    by: tuple[Policy, History] | None = None
    """The policy that gave the verdict, and its history. None if a fixed rule of the loop did."""

    @property
    def assessment(self) -> Assessment:
        return self.verdict.assessment or self.seen.assessment

    def learn(self) -> None:
        """Record the verdict in the policy's history. Call it only if the verdict is acted on."""
        if self.by:
            self.by[0].learn(self.seen, self.verdict, self.by[1])

    def report_large_usage(self, large: Usage) -> None:
        """Record the tokens that the large model used for this request."""
        if self.by:
            self.by[0].report_large_usage(self.seen, large, self.by[1])


async def sample_until_decided(
    policy: Policy, open_ended: OpenEnded, samples: Samples, history: History
) -> Conclusion:
    """Draw the waves that the policy asks for until it, or a fixed rule, gives a verdict.

    This writes nothing to `history`. Whoever acts on the conclusion calls its `learn`.
    """
    seen = await samples.score()
    move = policy.next(seen, history)
    while isinstance(move, Draw):
        await _draw_with_fallback(samples, move)
        seen = replace(await samples.score(), step=move.step)
        if samples.all_failed:
            return Conclusion(Verdict(Action.ESCALATE, Reason(ReasonCode.SAMPLES_FAILED)), seen)
        if seen.assessment.open_ended and open_ended != "check":
            return Conclusion(Verdict(Action(open_ended), Reason(ReasonCode.OPEN_ENDED)), seen)
        if seen.assessment.are_copies:
            return Conclusion(Verdict(Action.ESCALATE, Reason(ReasonCode.COPIES)), seen)
        if seen.assessment.leader is None and await samples.are_cut_by_client(seen.assessment):
            return Conclusion(Verdict(Action.ACCEPT, Reason(ReasonCode.CUT_BY_CLIENT)), seen)
        move = policy.next(seen, history) if samples.may_draw_more else policy.conclude(seen, history)
    if seen.assessment.unfinished:
        # The comparison timed out, so the disagreement may not be real. The policy must not learn from it.
        doubt = move.reason if move.action == Action.ACCEPT else Reason(ReasonCode.COMPARISON_UNFINISHED)
        return Conclusion(replace(move, reason=doubt), seen)
    return Conclusion(move, seen, (policy, history))


async def _draw_with_fallback(samples: Samples, wanted: Draw) -> None:
    """Draw a wave. If every call so far has failed, try the pool's other models in the same wave."""
    await samples.draw(wanted)
    untried = [name for name in dict.fromkeys(samples.pool) if name not in wanted.sources]
    while samples.all_failed and untried:
        await samples.draw(replace(wanted, sources=tuple(untried[: len(wanted.sources)])))
        del untried[: len(wanted.sources)]
