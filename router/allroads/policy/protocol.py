"""What a policy is shown, and what it can decide."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from allroads.confidence.samples import Assessment
from allroads.policy.reasons import Reason, Why


class Action(StrEnum):
    ACCEPT = "accept"
    REFLECT = "reflect"
    ESCALATE = "escalate"
    BYPASS = "bypass"
    """Never a policy's choice: the request went straight to one model."""


@dataclass(frozen=True, slots=True)
class Seen:
    """One request so far."""

    assessment: Assessment
    sources: tuple[str, ...]
    """The pool member that each sample was asked of, failed ones included."""
    waves: int
    prompt_tokens: int
    """Of one call."""
    reply_tokens: tuple[int, ...]
    """Of each sample; 0 for a failed one."""

    @property
    def lead(self) -> int:
        """How many more samples give the answer to serve than give its strongest rival."""
        votes, *rivals = [len(candidate.samples) for candidate in self.assessment.candidates] or [0]
        return votes - max(rivals, default=0)

    @property
    def unanimous(self) -> bool:
        """A lone sample agrees with nobody, and a sample with no answer agrees with nothing."""
        leader = self.assessment.leader
        return leader is not None and len(leader.samples) == len(self.sources) > 1


@dataclass(frozen=True, slots=True)
class Draw:
    """Ask each of these pool members once, concurrently."""

    sources: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    reason: Reason
    assessment: Assessment | None = None
    """The policy's own ranking and confidences, where it has them. They replace the scorer's."""


NO_ANSWER = Verdict(Action.ESCALATE, Reason(Why.NO_ANSWER))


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

    def next(self, seen: Seen, history: History) -> Draw | Verdict:
        """Called before the first wave and after each, until it gives a verdict."""

    def conclude(self, seen: Seen, history: History) -> Verdict:
        """As `next`, when no more samples can be drawn."""

    def learn(self, seen: Seen, verdict: Verdict, history: History) -> None:
        """Enter a verdict that is being acted on."""

    def settle(self, seen: Seen, large_tokens: int, history: History) -> None:
        """Enter what the escalation of such a verdict turned out to take."""
