"""Plays a case through a policy."""

from collections.abc import Sequence

from allroads.confidence.samples import Assessment
from allroads.fitting.cases import Case, Sources
from allroads.policy.cascade import Conclusion
from allroads.policy.protocol import Draw, PolicyInput


class CaseSamples:
    """A case, as the `Samples` of the cascade."""

    may_draw_more = True

    def __init__(self, case: Case, pool: Sequence[str]) -> None:
        self.pool = pool
        self._case = case
        self._asked: Sources = ()
        self._waves = 0
        self._checked: set[str] = set()

    @property
    def all_failed(self) -> bool:
        return bool(self._asked) and not any(map(self._case.replies_of, self._asked))

    async def draw(self, wanted: Draw) -> None:
        self._asked += wanted.sources
        self._waves += 1
        self._checked.update(wanted.self_check)

    async def score(self) -> PolicyInput:
        return self._case.seen(self._asked, self._checked)

    async def are_cut_by_client(self, assessment: Assessment) -> bool:
        return False

    def best(self, concluded: Conclusion) -> int | None:
        """The place in the case of the reply that accepting would serve."""
        leader, picks = concluded.assessment.leader, self._case.reply_indexes(concluded.seen.sources)
        return picks[leader.samples[0]] if leader else next((i for i in picks if i is not None), None)
