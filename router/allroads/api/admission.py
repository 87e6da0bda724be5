"""Limits on the requests in flight, and on each key's rate. Every worker process counts for itself."""

import time
from collections import Counter, defaultdict, deque

from allroads.config import Config
from allroads.config.server import ClientKey
from allroads.errors import RequestError

_MINUTE = 60
# With several keys, one key's requests in flight are at most this many times the places that are left.
_TIMES_THE_REST = 3


class Admission:
    """Counts requests, and refuses those over `limits.max_requests` or a key's `requests_per_minute`."""

    def __init__(self) -> None:
        self._total = 0
        self._in_flight: Counter[str | None] = Counter()
        self._started: defaultdict[str, deque[float]] = defaultdict(deque)

    def enter(self, config: Config, key: ClientKey | None) -> None:
        """Count a request in, or raise a 503 or a 429. Call `leave` when a counted request ends."""
        client, left = key.client if key else None, config.limits.max_requests - self._total
        if left <= 0 or (
            len(config.server.api_keys) > 1 and self._in_flight[client] > _TIMES_THE_REST * (left - 1)
        ):
            problem = "Too many requests are in flight (limits.max_requests)."
            raise RequestError(503, problem, code="overloaded", retry_after=1)
        if key and key.requests_per_minute:
            started, now = self._started[key.client], time.monotonic()
            while started and started[0] <= now - _MINUTE:
                started.popleft()
            if len(started) >= key.requests_per_minute:
                problem = f"This key may make {key.requests_per_minute} requests a minute."
                raise RequestError(
                    429, problem, code="rate_limit_exceeded", retry_after=started[0] + _MINUTE - now
                )
            started.append(now)
        self._total += 1
        self._in_flight[client] += 1

    def leave(self, key: ClientKey | None) -> None:
        self._total -= 1
        self._in_flight[key.client if key else None] -= 1
