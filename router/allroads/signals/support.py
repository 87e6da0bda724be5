"""How far replies that differ still bear each other out, by the comparer."""

from typing import ClassVar

from allroads.signals.base import Belief, Facts, Features, Signal

# Likeness spreads over about a third of its range.
_SCALE = 3


class Support(Signal):
    name = "support"
    beliefs: ClassVar = {
        "support received": Belief(1, 0.4, 0.2),
        "support given": Belief(0.5),
        "consensus": Belief(0.6, 0, 0.25),
    }

    def of_request(self, facts: Facts) -> Features:
        """Replies that all differ widely tell of a hard request."""
        if (count := len(facts.likeness)) < 2:
            return {}
        total = sum(sum(row) for row in facts.likeness) - sum(facts.answered)
        return {"consensus": _SCALE * (total / (count * (count - 1)) - facts.usual_likeness)}

    def among_others(self, facts: Facts, index: int) -> Features:
        if (count := len(facts.likeness)) < 2:
            return {}
        received = given = 0.0
        for other in range(count):
            is_rival = facts.answered[other] - facts.same[index][other]
            received += is_rival * (facts.likeness[index][other] - facts.usual_likeness)
            given += is_rival * (facts.likeness[other][index] - facts.usual_likeness)
        scale = _SCALE / (count - 1)
        return {"support received": scale * received, "support given": scale * given}
