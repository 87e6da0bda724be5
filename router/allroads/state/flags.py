"""What an operator looks for in the log. The totals count by the same tests as the search."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from allroads.policy.protocol import Action
from allroads.schema import Json
from allroads.state.records import Status


class Flag(StrEnum):
    DISAGREED = auto()
    """Its samples gave more than one answer."""
    DIFFERED = auto()
    """From the large model, in an audit or a promise's check."""
    WORSE = auto()
    """It differed, and no grader or feedback cleared it."""
    FAILED = auto()
    """Or was refused or cancelled."""
    DEGRADED = auto()
    UNCHECKED = auto()
    """A cheap reply was served that was compared with no other."""


class FlagTest(NamedTuple):
    holds: Callable[[Json], bool]
    signs: Sequence[tuple[str, object]] = ()
    """Where it holds, the stored record has one of these values."""


def is_cheap(record: Json) -> bool:
    """Whether the policy's reply is not the large model's. An escalation can fall back on a sample."""
    if record["action"] != Action.ESCALATE:
        return record["action"] in (Action.ACCEPT, Action.REFLECT)
    # A small model's fault degrades an escalation too, which the large model then answers.
    answered = (c["model"] for c in record["calls"] if (c["purpose"], c["outcome"]) == ("escalate", "ok"))
    return record["degraded"] and not record["shadow"] and record["served_by"] not in answered


def _is_unchecked(record: Json) -> bool:
    # Records from before `compared_as` was kept have only their votes to show.
    was_compared = record["compared_as"] or sum(record["votes"]) > 1
    return bool(record["status"] == Status.OK and is_cheap(record) and not was_compared)


_DIFFERED = ("agrees", False), ("cheap_was_worse", True)
TESTS = {
    Flag.DISAGREED: FlagTest(lambda record: len(record["votes"]) > 1),
    Flag.DIFFERED: FlagTest(lambda record: record["agrees"] is False or record["cheap_was_worse"], _DIFFERED),
    Flag.WORSE: FlagTest(lambda record: record["worse"] or record["cheap_was_worse"], _DIFFERED),
    Flag.FAILED: FlagTest(
        lambda record: record["status"] != Status.OK, [("status", s) for s in Status if s != Status.OK]
    ),
    Flag.DEGRADED: FlagTest(
        lambda record: record["degraded"] and record["status"] == Status.OK, [("degraded", True)]
    ),
    Flag.UNCHECKED: FlagTest(_is_unchecked, [("compared_as", None)]),
}
