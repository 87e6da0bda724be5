"""A uniform sample of distinct requests, in memory that does not grow with the log."""

import heapq

from allroads.recording.entries import Entry


class RequestSample:
    """Those with the lowest hashes: the same in every run, and a larger sample holds a smaller one."""

    def __init__(self, limit: int) -> None:
        self.entries: dict[str, Entry] = {}
        """By key, in order of first appearance."""
        self.is_partial = False
        self._limit = limit
        self._highest_first: list[tuple[int, str]] = []

    def offer(self, entry: Entry, *, is_exempt: bool) -> bool:
        """Whether a request that is not yet in the sample is taken."""
        self.entries[entry.key] = entry
        if is_exempt:
            return True
        # The end of the hash, since ids and seeds come from its start.
        heapq.heappush(self._highest_first, (-int(entry.key[-16:], 16), entry.key))
        if len(self._highest_first) > self._limit:
            del self.entries[heapq.heappop(self._highest_first)[1]]
            self.is_partial = True
        return entry.key in self.entries
