"""What has been seen in, the next action out: sample, accept, reflect or escalate."""

from collections.abc import Sequence

from allroads.policy.protocol import Policy
from allroads.policy.settings import PolicySettings
from allroads.policy.thresholds import ThresholdPolicy
from allroads.policy.tuned.policy import TunedPolicy

__all__ = ["build_policy"]


def build_policy(settings: PolicySettings, pool: Sequence[str], ladder: Sequence[str] = ()) -> Policy:
    """The policy for a route that has these models."""
    return TunedPolicy(settings.tuned, pool, ladder) if settings.tuned else ThresholdPolicy(settings, pool)
