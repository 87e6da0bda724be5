"""What a policy is shown, and what it can decide."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from allroads.confidence.samples import Assessment
from allroads.policy.reasons import Reason, ReasonCode
from allroads.policy.signals.base import SampleCall
from allroads.usage import Usage


class Action(StrEnum):
    ACCEPT = "accept"
    REFLECT = "reflect"
    ESCALATE = "escalate"
    BYPASS = "bypass"
    """Never a policy's choice: the request went straight to one model."""


@dataclass(frozen=True, slots=True)
class PolicyInput:
    """One request so far."""

    assessment: Assessment
    replies: tuple[SampleCall, ...]
    """In the assessment's order, failed ones included."""
    prompt_tokens: int
    """Of one call."""
    prompt_buckets: tuple[int, ...] = ()
    """The prompt's hashed words, where the policy has a prior on them."""
    step: int = 0
    """That of the last `Draw`."""

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(reply.source for reply in self.replies)

    @property
    def vote_margin(self) -> int:
        """How many more samples give the answer to serve than give its strongest rival."""
        votes, *rivals = [len(candidate.samples) for candidate in self.assessment.candidates] or [0]
        return votes - max(rivals, default=0)

    @property
    def unanimous(self) -> bool:
        """A lone sample agrees with nobody, and a sample with no answer agrees with nothing."""
        leader = self.assessment.leader
        return leader is not None and len(leader.samples) == len(self.replies) > 1


@dataclass(frozen=True, slots=True)
class Draw:
    """Ask each of these models once, concurrently. Each is in the route's pool or on its ladder."""

    sources: tuple[str, ...]
    step: int = 0
    """Where the policy stands in its plan, which it is shown again."""
    logprobs: bool = False
    """Whether to ask for the log-probabilities of the replies' tokens."""
    self_check: Collection[str] = ()
    """The models that are then asked whether their own replies are right."""


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    reason: Reason
    assessment: Assessment | None = None
    """The policy's own ranking and confidences, where it has them. They replace the scorer's."""
    cut_off: float | None = None
    """For a `lowest_percent` rule, the highest confidence that it could have acted on."""


NO_ANSWER = Verdict(Action.ESCALATE, Reason(ReasonCode.NO_ANSWER))


class Window(Protocol):
    """The latest values of one series, shared by all workers and replicas of a route."""

    def __len__(self) -> int: ...

    def add(self, value: float) -> None: ...

    def count(self, value: float) -> tuple[int, int]:
        """How many values lie below this one, and how many equal it."""

    def mean(self) -> float: ...


class History(Protocol):
    """A route's memory. Reading and writing it never waits."""

    def window(self, name: str) -> Window: ...

    def part(self, name: str) -> "History":
        """A memory of its own, for one kind of the route's requests."""


class Policy(Protocol):
    """Holds no request state: one instance serves concurrent requests. Deciding only reads `history`."""

    def next(self, seen: PolicyInput, history: History) -> Draw | Verdict:
        """Called before the first wave and after each, until it gives a verdict."""

    def conclude(self, seen: PolicyInput, history: History) -> Verdict:
        """As `next`, when no more samples can be drawn."""

    def learn(self, seen: PolicyInput, verdict: Verdict, history: History) -> None:
        """Enter a verdict that is being acted on."""

    def settle(self, seen: PolicyInput, large: Usage, history: History) -> None:
        """Enter what the escalation of such a verdict turned out to take."""
