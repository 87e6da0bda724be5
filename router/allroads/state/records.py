"""What is kept of a request."""

from dataclasses import dataclass

from allroads.schema import Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    id: str
    """The request id, which the client gets as `allroads.id`."""
    time: float
    route: str
    """The route's name, or the model's for a request that named one."""
    client: str | None
    """The name of the client's key, never the key."""
    action: str
    reason: str
    confidence: float | None
    samples: int
    votes: tuple[int, ...]
    """The number of samples behind each distinct answer, the leader first."""
    served_by: str
    degraded: bool
    shadow: bool
    """The large model was served, and `action` and `cost_usd` are what the policy would have done."""
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    """None when a price is unknown."""
    large_cost_usd: float | None
    """The cost of always-large: measured if the large model was called, else estimated."""
    latency_ms: float
    text: Json | None
    """Only where the config says so: `question`, `answer`, `reply`, and `samples` (fields of `Sample`)."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """A randomly chosen request, put to all samples and to the large model."""

    id: str
    """The decision's."""
    time: float
    route: str
    agrees: bool | None
    """Whether the policy and the large model agree; None where the latter gave no short answer."""
    cost_usd: float | None
    """What the audit spent beyond the decision's `cost_usd`."""
    large_cost_usd: float | None
    recording: Json | None
    """A line of a recording, where text is stored."""
