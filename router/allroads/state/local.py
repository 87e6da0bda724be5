"""What requests read and write: this process's state, and the part of it that is still to be sent."""

import secrets
from collections import deque

from allroads.state.database import Batch, Shared
from allroads.state.encoding import encode
from allroads.state.records import Audit, Decision
from allroads.state.spend import Ledger
from allroads.state.tallies import TallySheet
from allroads.state.windows import Windows

MAX_BACKLOG_BYTES = 16 << 20
_BATCH_BYTES = 1 << 20


class LocalState:
    def __init__(self, window_size: int) -> None:
        self.windows = Windows(window_size)
        self.ledger = Ledger()
        self.tallies = TallySheet()
        self.backlog: deque[tuple[type, bytes]] = deque()
        self.dropped = 0
        self._backlog_bytes = 0
        self._writer = secrets.token_hex(8)
        self._batches = 0
        self._unconfirmed: Batch | None = None

    def log(self, record: Decision | Audit) -> None:
        self.tallies.add(record)
        data = encode(record)
        self.backlog.append((type(record), data))
        self._backlog_bytes += len(data)
        while self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._take_oldest()
            self.dropped += 1

    def _take_oldest(self) -> tuple[type, bytes]:
        kind, data = self.backlog.popleft()
        self._backlog_bytes -= len(data)
        return kind, data

    def next_batch(self) -> Batch | None:
        """The same batch until it is confirmed: the store may or may not have applied it."""
        if self._unconfirmed is None:
            records: dict[type, list[bytes]] = {Decision: [], Audit: []}
            left_over = self._backlog_bytes - _BATCH_BYTES
            while self.backlog and self._backlog_bytes > left_over:
                kind, data = self._take_oldest()
                records[kind].append(data)
            windows = {
                key: change for key, window in self.windows.items() if (change := window.take_change())
            }
            parts = (
                records[Decision],
                records[Audit],
                self.tallies.take(),
                windows,
                self.ledger.take_changes(),
            )
            if any(parts):
                self._batches += 1
                self._unconfirmed = Batch(self._writer, self._batches, *parts)
        return self._unconfirmed

    def window_versions(self) -> dict[str, int]:
        return {key: window.seen.version for key, window in self.windows.items() if window.seen.version}

    def confirm(self, shared: Shared) -> None:
        """Take the store's state, as read after the last batch was written."""
        self._unconfirmed = None
        self.ledger.adopt(shared.spend)
        for key, state in shared.windows.items():
            self.windows[key].adopt(state)
