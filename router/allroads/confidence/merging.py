"""Merges equivalent steps into nodes, most similar first, refusing any merge that would close a loop."""

import heapq
import itertools
from collections.abc import Iterable, Sequence

from allroads.confidence.matchers import Match
from allroads.confidence.work import stop_if_abandoned

Place = tuple[int, int]
"""The index of a sample, and of a step in it."""

WORK_A_STEP = 200
"""Merges tried plus nodes visited. Real chains need a small part of it; past it, steps stay apart."""


class _Node:
    __slots__ = ("after", "chains", "merged_into", "places", "rank")

    def __init__(self, chain: int, position: int) -> None:
        self.places = [(chain, position)]
        self.chains = 1 << chain
        self.rank = position
        """Rises along every edge, so a search for a loop never needs to pass its target's rank."""
        self.after: set[_Node] = set()
        self.merged_into: _Node | None = None

    def root(self) -> "_Node":
        node = self
        while node.merged_into:
            node = node.merged_into
        return node

    def successors(self) -> "set[_Node]":
        self.after = {node.root() if node.merged_into else node for node in self.after}
        return self.after


class _Merger:
    def __init__(self, steps: int) -> None:
        self.work_left = WORK_A_STEP * steps

    def merge(self, a: _Node, b: _Node) -> bool:
        """Whether the two are now one node."""
        self.work_left -= 1
        a, b = a.root(), b.root()
        if a is b:
            return True
        early, late = (a, b) if a.rank <= b.rank else (b, a)
        if a.chains & b.chains or self.work_left < 0:
            return False
        if early.rank < late.rank:
            stop_if_abandoned()
            if self._reaches(early, late):
                return False
            self._delay(early, late.rank)
        kept, gone = (a, b) if len(a.places) >= len(b.places) else (b, a)
        kept.places += gone.places
        kept.chains |= gone.chains
        kept.after |= gone.after
        gone.merged_into = kept
        return True

    def _reaches(self, start: _Node, goal: _Node) -> bool:
        seen, stack = {start}, [start]
        while stack:
            after = stack.pop().successors()
            self.work_left -= len(after)
            if goal in after:
                return True
            fresh = [node for node in after if node.rank < goal.rank and node not in seen]
            seen.update(fresh)
            stack += fresh
        return False

    def _delay(self, start: _Node, rank: int) -> None:
        """Raise a node's rank, and those after it as far as needed. In order of old rank, each moves once."""
        queue, queued = [(start.rank, start.places[0], start)], {start}
        start.rank = rank
        while queue:
            node = heapq.heappop(queue)[2]
            self.work_left -= len(node.after)
            for successor in node.successors():
                if successor.rank <= node.rank:
                    if successor not in queued:
                        queued.add(successor)
                        heapq.heappush(queue, (successor.rank, successor.places[0], successor))
                    successor.rank = node.rank + 1


def merge_steps(chains: Sequence[Sequence[str]], matches: Iterable[Match]) -> list[tuple[Place, ...]]:
    """The steps of each merged node, with the nodes in topological order."""
    merger = _Merger(sum(map(len, chains)))
    nodes: list[_Node] = []
    by_text: dict[str, list[_Node]] = {}
    for index, chain in enumerate(chains):
        own = [_Node(index, position) for position in range(len(chain))]
        for node, following in itertools.pairwise(own):
            node.after.add(following)
        nodes += own
    for node, text in zip(nodes, itertools.chain(*chains), strict=True):
        twins = by_text.setdefault(text, [])
        if not twins or merger.work_left < 0 or not any(merger.merge(twin, node) for twin in twins):
            twins.append(node)
    for _, first, second in sorted(matches, reverse=True):
        if merger.work_left < 0:
            break
        for a in by_text[first]:
            for b in by_text[second]:
                merger.merge(a, b)
    roots = sorted((node.rank, sorted(node.places)) for node in nodes if not node.merged_into)
    return [tuple(places) for _, places in roots]
