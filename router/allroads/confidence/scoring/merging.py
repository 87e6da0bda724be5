"""Merges equivalent steps of different chains into the nodes of a graph that has no cycles.

Identical steps merge first, and then the matched pairs, most similar first. A merge is refused if it would
put two steps of one chain in a node, or close a cycle.
"""

import heapq
from collections.abc import Iterable, Sequence

from allroads.confidence.scoring.matchers import Match
from allroads.confidence.work_limit import stop_if_abandoned

Place = tuple[int, int]
"""The index of a sample, and of a step in it."""

WORK_PER_STEP = 200
"""The limit, per step, on merges tried plus nodes visited. Past it, steps stay apart."""


def merge_steps(chains: Sequence[Sequence[str]], matches: Iterable[Match]) -> list[tuple[Place, ...]]:
    """Return the steps of each node, with the nodes in topological order."""
    merger = _Merger(chains)
    # For each text, this holds one step of each node that has the text. A refused merge adds another.
    by_text: dict[str, list[int]] = {}
    for step, text in enumerate([text for chain in chains for text in chain]):
        if (earlier := by_text.get(text)) is None:
            by_text[text] = [step]
        elif merger.work_left < 0 or not any(merger.merge(other, step) for other in earlier):
            earlier.append(step)
    for _, first, second in sorted(matches, reverse=True):
        if merger.work_left < 0:
            break
        for a in by_text[first]:
            for b in by_text[second]:
                merger.merge(a, b)
    return merger.nodes()


class _Merger:
    """A union-find over all the steps, which are numbered chain by chain.

    A node has the number of one of its steps. Each node also has a rank, which rises along every edge, so the
    search for a cycle can stop at the rank of its target.
    """

    def __init__(self, chains: Sequence[Sequence[str]]) -> None:
        self._places = [(index, step) for index, chain in enumerate(chains) for step in range(len(chain))]
        self.work_left = WORK_PER_STEP * len(self._places)
        self._node_of = list(range(len(self._places)))
        self._steps = [[step] for step in self._node_of]
        self._ranks = [position for _, position in self._places]
        self._chain_bits = [1 << index for index, _ in self._places]
        # Each step leads to the next one, unless that has rank 0 and so starts another chain.
        self._next = [{step} if rank else set() for step, rank in enumerate([*self._ranks[1:], 0], 1)]

    def merge(self, a: int, b: int) -> bool:
        """Try to merge the nodes of two steps, and return whether they are now one node."""
        self.work_left -= 1
        node_of, ranks, steps = self._node_of, self._ranks, self._steps
        a, b = node_of[a], node_of[b]
        if a == b:
            return True
        if self._chain_bits[a] & self._chain_bits[b] or self.work_left < 0:
            return False
        if ranks[a] != ranks[b]:
            stop_if_abandoned()
            early, late = (a, b) if ranks[a] < ranks[b] else (b, a)
            if self._reaches(early, late):
                return False
            self._raise_rank(early, ranks[late])
        kept, gone = (a, b) if len(steps[a]) >= len(steps[b]) else (b, a)
        for step in steps[gone]:
            node_of[step] = kept
        steps[kept] += steps[gone]
        self._chain_bits[kept] |= self._chain_bits[gone]
        self._next[kept] |= self._next[gone]
        return True

    def nodes(self) -> list[tuple[Place, ...]]:
        """The steps of each node, in order of rank, and among equal ranks in order of first step."""
        places: dict[int, list[Place]] = {}
        for node, place in zip(self._node_of, self._places, strict=True):
            places.setdefault(node, []).append(place)
        return [tuple(places[node]) for node in sorted(places, key=self._ranks.__getitem__)]

    def _successors(self, node: int) -> set[int]:
        found = self._next[node] = set(map(self._node_of.__getitem__, self._next[node]))
        self.work_left -= len(found)
        return found

    def _reaches(self, start: int, goal: int) -> bool:
        ranks, seen, stack = self._ranks, {start}, [start]
        while stack:
            for node in self._successors(stack.pop()):
                if node == goal:
                    return True
                if ranks[node] < ranks[goal] and node not in seen:
                    seen.add(node)
                    stack.append(node)
        return False

    def _raise_rank(self, start: int, rank: int) -> None:
        """Raise a node's rank, and those of later nodes as far as needed."""
        # Visiting the nodes in order of their old ranks means that each is visited once.
        ranks, queue, queued = self._ranks, [(0, start)], {start}
        ranks[start] = rank
        while queue:
            node = heapq.heappop(queue)[1]
            for successor in self._successors(node):
                if ranks[successor] <= ranks[node]:
                    if successor not in queued:
                        queued.add(successor)
                        heapq.heappush(queue, (ranks[successor], successor))
                    ranks[successor] = ranks[node] + 1
