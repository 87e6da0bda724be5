"""A model's concurrency limit, shared fairly between client keys."""

import asyncio
from collections import Counter, deque

Client = str | None
"""The name of a client key, or None where there are no keys."""


class ConcurrencyLimit:
    """A semaphore whose freed slot goes to the waiting client that holds the fewest."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._held: Counter[Client] = Counter()
        self._waiting: dict[Client, deque[asyncio.Future[None]]] = {}

    def take_if_free(self, client: Client) -> bool:
        if is_free := self._free > 0:
            self._free -= 1
            self._held[client] += 1
        return is_free

    async def wait(self, client: Client) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(client, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(client)
            raise

    def release(self, client: Client) -> None:
        self._free += 1
        self._held[client] -= 1
        while self._free and self._waiting:
            next_client = min(self._waiting, key=self._held.__getitem__)
            # It is reinserted last, so that clients with equal shares take turns.
            queue = self._waiting.pop(next_client)
            if not (turn := queue.popleft()).cancelled():
                self.take_if_free(next_client)
                turn.set_result(None)
            if queue:
                self._waiting[next_client] = queue
