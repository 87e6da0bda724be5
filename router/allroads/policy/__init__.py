"""Decides what to do next with a request: draw more samples, accept, reflect or escalate.

There are two policies, with one interface (protocol.py). thresholds.py compares the confidence with
thresholds that the user writes. tuned/ weighs each action's expected gain against its cost, with estimates
that fitting/ learns from the signals in signals/.

Start with cascade.py, the loop that runs a policy.
"""

from collections.abc import Sequence

from allroads.policy.protocol import Policy
from allroads.policy.settings import PolicySettings
from allroads.policy.thresholds import ThresholdPolicy
from allroads.policy.tuned.policy import TunedPolicy

__all__ = ["build_policy"]


def build_policy(settings: PolicySettings, pool: Sequence[str], ladder: Sequence[str] = ()) -> Policy:
    """The policy for a route that has these models."""
    return TunedPolicy(settings.tuned, pool, ladder) if settings.tuned else ThresholdPolicy(settings, pool)
