"""What the engine tells whoever counts."""

from allroads.state import Audit, Decision


class Observer:
    """Ignores everything. Subclasses must return at once."""

    def decided(self, decision: Decision) -> None: ...

    def audited(self, audit: Audit) -> None: ...

    def copies(self, model: str) -> None:
        """Samples that should have differed were identical."""

    def called(
        self,
        model: str,
        purpose: str,
        outcome: str,
        seconds: float,
        prompt_tokens: int,
        completion_tokens: int,
        cost_usd: float | None,
    ) -> None:
        """`outcome` is ok, error or cancelled."""
