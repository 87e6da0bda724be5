"""What requests read and write: this process's state, and the part of it that is still to be sent."""

import secrets
from collections.abc import Callable

from allroads.state.database import SharedState, WriteBatch
from allroads.state.decision_log.backlog import Backlog, Shed
from allroads.state.decision_log.tallies import PendingTallies
from allroads.state.spend import Spend
from allroads.state.windows import Windows


class LocalState:
    """Collects this process's changes into numbered batches, and takes in what the database sends back."""

    def __init__(self, window_size: int, on_shed: Callable[[Shed, str], None]) -> None:
        self.windows = Windows(window_size)
        self.spend = Spend()
        self.tallies = PendingTallies()
        self.backlog = Backlog(on_shed)
        self._writer = secrets.token_hex(8)
        self._batches = 0
        self._unconfirmed: WriteBatch | None = None

    def next_batch(self) -> WriteBatch | None:
        """The changes to write, if any. It is the same batch until `confirm`, as a write may fail."""
        if self._unconfirmed is None:
            records = self.backlog.take_batch()
            windows = {
                key: change for key, window in self.windows.items() if (change := window.take_change())
            }
            parts = (
                records["decisions"],
                records["audits"],
                self.tallies.take(),
                windows,
                self.spend.take_changes(),
                self.spend.take_holds(),
            )
            if any(parts):
                self._batches += 1
                self._unconfirmed = WriteBatch(self._writer, self._batches, *parts)
        return self._unconfirmed

    def unsaved_records(self) -> int:
        batch = self._unconfirmed
        return len(self.backlog) + (len(batch.decisions) + len(batch.audits) if batch else 0)

    def window_versions(self) -> dict[str, int]:
        return {key: window.seen.version for key, window in self.windows.items() if window.seen.version}

    def confirm(self, shared: SharedState) -> None:
        """Mark the last batch as written, and adopt the shared state that was read after it."""
        self._unconfirmed = None
        self.spend.adopt(
            shared.spend, [holds for writer, holds in shared.holds.items() if writer != self._writer]
        )
        for key, state in shared.windows.items():
            self.windows[key].adopt(state)
