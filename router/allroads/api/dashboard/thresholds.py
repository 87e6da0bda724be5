"""Where a route's policy changes its action, on the scale of confidence."""

from allroads.policy.protocol import Window
from allroads.policy.ranking import cut_off, rank
from allroads.policy.settings import PolicySettings
from allroads.schema import Json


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
            found.append({"action": action, "at": cut_off(window, taken), "percent": rule.lowest_percent})
    return found
