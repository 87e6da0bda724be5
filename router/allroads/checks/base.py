"""What a check is, and what it says of a reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Protocol

from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample


class CheckStatus(StrEnum):
    PASSED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    """The check could not tell. This never counts as a pass or as a failure."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What one check found in one reply."""

    status: CheckStatus
    fingerprint: str | None = None
    """A hash of what the reply does, or None if that is not known.

    Two replies with equal fingerprints agree. Two with different fingerprints were seen to do different things.
    """
    feedback: str = ""
    """Why it failed, in words that a model can act on. It never holds rows of the user's database."""
    unavailable: bool = False
    """True if the status is unknown because something that the check needs is down."""


class RequestCheck(Protocol):
    """A check at work on one request. It remembers what it has run, so that no reply is run twice."""

    async def run(self, replies: Sequence[Sample], large: Sequence[Sample] = ()) -> list[CheckResult | None]:
        """Return a result for each of `replies` and then each of `large`, or None where it does not apply.

        It is called again as more replies arrive, with all of them. An earlier reply's result may then change,
        since a new reply can bring inputs that tell others apart. Fingerprints are comparable within one call.
        """


class Check(Protocol):
    """One entry of a route's `checks`. It serves many requests at once."""

    name: str

    def start(self, request: RequestView) -> RequestCheck | None:
        """Begin on a request, or return None if the check cannot apply to it. This must be instant."""

    async def probe(self) -> None:
        """Try the check on a trivial input, and raise `AllroadsError` with the cause if it does not work."""

    async def aclose(self) -> None:
        """Release its processes and connections."""
