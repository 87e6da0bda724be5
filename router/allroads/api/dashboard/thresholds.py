"""Where a route's policy changes its action, on the scale of confidence."""

from allroads.policy.protocol import Window
from allroads.policy.ranking import rank
from allroads.policy.settings import PolicySettings
from allroads.schema import Json

_HALVINGS = 20


def thresholds(policy: PolicySettings, window: Window) -> list[Json]:
    """For a `lowest_percent` rule, `at` is the present cut-off, which moves with the traffic."""
    found: list[Json] = []
    taken = 0.0
    for action, rule in (("escalate", policy.escalate), ("reflect", policy.reflect)):
        if rule and rule.below:
            taken = rank(window, rule.below, place_among_equals=0)
            found.append({"action": action, "at": rule.below, "percent": None})
        elif rule and rule.lowest_percent:
            taken += rule.lowest_percent / 100
            found.append({"action": action, "at": _cut_off(window, taken), "percent": rule.lowest_percent})
    return found


def _cut_off(window: Window, share: float) -> float:
    """The inverse of the policy's own `rank`. A quantile would be wrong while the window is nearly empty."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if rank(window, middle) < share else (low, middle)
    return round(high, 4)
