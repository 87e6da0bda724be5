"""What a check is. What it says of a reply is a `CheckResult`, which stays on the `Sample`."""

from collections.abc import Sequence
from typing import Protocol

from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import CheckResult, Kind, Sample


class RequestCheck(Protocol):
    """A check at work on one request. It remembers what it has run, so that no work is done twice."""

    async def run(self, replies: Sequence[Sample], large: Sequence[Sample] = ()) -> list[CheckResult | None]:
        """Return a result for each of `replies` and then each of `large`, or None where it does not apply.

        It is called again as more replies arrive, with all of them. An earlier result may then change, since
        a new reply can bring inputs that tell others apart. So fingerprints are comparable within one call.
        """


class Check(Protocol):
    """One entry of a route's `checks`. It serves many requests at once."""

    name: str
    covers: Kind | None
    """The kind of reply whose code it runs, ignoring the prose around it. None if it sees the whole reply."""

    def start(self, request: RequestView) -> RequestCheck:
        """Begin on a request. This runs on the event loop for every request, so it must be instant."""

    async def probe(self) -> None:
        """Try the check on a trivial input, and raise `AllroadsError` with the cause if it does not work."""

    async def aclose(self) -> None:
        """Release its processes and connections."""
