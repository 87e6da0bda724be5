"""What the engine tells whoever counts."""

from allroads.engine.ledger import Call
from allroads.state import DecisionRecord


class Observer:
    """Ignores everything. Subclasses must return at once."""

    def called(self, call: Call) -> None: ...

    def ended(self, record: DecisionRecord) -> None:
        """The client has its reply or its error, or has gone."""

    def closed(self, record: DecisionRecord) -> None:
        """Once for each request, when any audit has ended too and its record is final."""

    def copies(self, model: str) -> None:
        """Samples that should have differed were identical."""

    def shed(self, what: str) -> None:
        """The log could not keep a `text` or a whole `record`."""
