"""What was decided for a request, and what became of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from allroads.confidence.samples import OPEN_ENDED, Assessment, Chain, Kind, Sample
from allroads.engine.money.budgets import BudgetError
from allroads.engine.sampling.replies import SampledReply
from allroads.engine.sampling.sampler import NOTHING, Sampler
from allroads.errors import RequestError
from allroads.models import UpstreamError
from allroads.models.replies.parse import Completion, joined
from allroads.policy.cascade import Conclusion
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, ReasonCode
from allroads.schema import Json
from allroads.state import DecisionRecord, RequestStatus

Attempts = Sequence[tuple[str, Json]]
"""Models to try in turn, each with the body that it is sent."""


class ReflectionResult(NamedTuple):
    sample: int
    """The index of the one that was reviewed."""
    told: str
    reply: Sample | None = None
    """None where the call failed."""


@dataclass(slots=True)
class Decision:
    action: Action
    reason: Reason
    attempts: Attempts = ()
    assessment: Assessment = NOTHING
    best: SampledReply | None = None
    """The sample to serve; for an escalation, the one to fall back on."""
    degraded: bool = False
    learnt: Conclusion | None = None
    """The verdict as the policy has entered it."""
    cut_off: float | None = None
    reflection: ReflectionResult | None = None

    @classmethod
    def of(cls, concluded: Conclusion, sampler: Sampler) -> "Decision":
        verdict, assessment = concluded.verdict, concluded.assessment
        best, degraded = sampler.best(assessment), sampler.was_hindered
        return cls(verdict.action, verdict.reason, (), assessment, best, degraded, cut_off=verdict.cut_off)

    @property
    def compared_as(self) -> Kind | None:
        return None if self.reason.code == ReasonCode.OPEN_ENDED else self.assessment.compared_as

    @property
    def confidence(self) -> float | None:
        is_unchecked = self.reason.code == ReasonCode.OPEN_ENDED or self.assessment.are_copies
        return (
            round(leader.confidence, 6) if (leader := self.assessment.leader) and not is_unchecked else None
        )

    @property
    def answer(self) -> str | None:
        """The cheap replies' leading answer, which need not be the one that is served."""
        leader = self.assessment.leader
        return answer_in(self.assessment.chains[leader.samples[0]]) if leader else None

    @property
    def differs_in(self) -> str | None:
        return self.compared_as and self.assessment.differs_in

    @property
    def has_no_reply(self) -> bool:
        """Samples were drawn, and none can be served."""
        if self.reason.code == ReasonCode.SAMPLES_FAILED:
            return True
        is_broken = self.best and (self.best.is_blank or not self.best.sample.usable)
        return bool((self.assessment.unfit or is_broken) and not self.assessment.leader)

    def settle(self, large: Completion) -> None:
        """Tell the policy what the escalation that it chose turned out to take."""
        if self.learnt and self.action == Action.ESCALATE:
            self.learnt.settle(large.usage._replace(completion=large.usage.completion // len(large.choices)))


def answer_in(chain: Chain) -> str | None:
    """None for prose, code and SQL, whose answer is the whole reply."""
    return None if chain.kind in OPEN_ENDED else chain.answer


def by_budget(why: ReasonCode, wanted: Decision | None = None) -> Decision:
    """Serve a sample, since a budget pays for nothing more."""
    decision = wanted or Decision(Action.ACCEPT, Reason(why))
    reason = decision.reason._replace(code=why, value=None)
    return replace(decision, action=Action.ACCEPT, reason=reason, attempts=(), degraded=True)


@dataclass(slots=True)
class Outcome:
    """All that the client's report and the log are made from, with the ledger."""

    sampler: Sampler | None = None
    decision: Decision | None = None
    served_by: str | None = None
    served_samples: Sequence[SampledReply] = ()
    """One for each choice, where the small models' reply is served."""
    reply: Completion | None = None
    answer: str | None = None
    """That of the reply, where the request was routed."""
    step_scores: Json = field(default_factory=dict)
    status: RequestStatus = RequestStatus.OK
    error: tuple[str, str] | None = None
    """Its kind, and its message."""
    record: DecisionRecord | None = None

    @property
    def is_shadow(self) -> bool:
        return self.decision is not None and self.decision.reason.code == ReasonCode.SHADOW

    @property
    def is_routed(self) -> bool:
        """Whether a policy answers for the request, which it does not for a bypass."""
        return self.sampler is not None or self.is_shadow

    @property
    def fell_back(self) -> bool:
        """A sample was served because the large models failed."""
        return bool(self.served_samples and self.decision and self.decision.attempts)

    @property
    def is_open_to_audit(self) -> bool:
        return self.is_routed and self.status == RequestStatus.OK

    @property
    def assessment(self) -> Assessment:
        return self.decision.assessment if self.decision else NOTHING

    @property
    def samples(self) -> list[Sample]:
        return self.sampler.samples if self.sampler else []

    def joined_samples(self) -> Completion:
        replies = [sample.reply for sample in self.served_samples if sample.reply]
        return replies[0] if len(replies) == 1 else joined(replies)

    def end_with(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self.status = RequestStatus.CANCELLED
        elif not isinstance(error, RequestError):
            self.status, self.error = RequestStatus.FAILED, ("500 internal_error", type(error).__name__)
        else:
            is_ours = isinstance(error, BudgetError) or not isinstance(error, UpstreamError)
            self.status = RequestStatus.REFUSED if is_ours else RequestStatus.FAILED
            self.error = f"{error.status} {error.code or ''}".strip(), error.message
