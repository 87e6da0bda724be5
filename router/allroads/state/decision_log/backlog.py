"""Records that the store has yet to take. When they pile up, their text goes before they do."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import orjson

from allroads.state.database import LogRow, Table
from allroads.state.decision_log.records import AuditRecord, DecisionRecord

Shed = Literal["text", "record"]

MAX_RECORD_BYTES = 4 << 20
TEXT_BYTES = 64 << 20
"""Records keep their text while the backlog is smaller than this."""
BARE_BYTES = 32 << 20
"""Room beyond that for records without text. An audit may use half of it for its own text."""
BATCH_BYTES = 1 << 20
# SQLite takes 32,766 values in one statement.
_BATCH_ROWS = 2000


class Backlog:
    def __init__(self, on_shed: Callable[[Shed, str], None]) -> None:
        """`on_shed` is told what was lost, and of which route."""
        self.size = 0
        self._records: OrderedDict[tuple[Table, str], LogRow] = OrderedDict()
        self._plain: OrderedDict[tuple[Table, str], None] = OrderedDict()
        """The records that go first: decisions with no audit and no promise's comparison."""
        self._on_shed = on_shed

    def __len__(self) -> int:
        return len(self._records)

    def add(self, record: DecisionRecord | AuditRecord) -> bool:
        """Replaces a waiting record of the same id. False if its text was shed."""
        table: Table = "decisions" if isinstance(record, DecisionRecord) else "audits"
        key = table, record.id
        is_plain = (
            isinstance(record, DecisionRecord) and not record.audited and record.cheap_was_worse is None
        )
        if key in self._records:
            self._take(key)
        room = TEXT_BYTES if is_plain else TEXT_BYTES + BARE_BYTES // 2
        data = _encoded(record)
        if data is None or len(data) > MAX_RECORD_BYTES or self.size + len(data) > room:
            whole, data = data, orjson.dumps(_without_text(record))
            is_shed = data != whole
        else:
            is_shed = False
        if is_shed:
            self._on_shed("text", record.route)
        client, action = (
            (record.client, record.action) if isinstance(record, DecisionRecord) else (None, None)
        )
        overturn = record.overturn if isinstance(record, AuditRecord) else None
        self._records[key] = LogRow(record.id, record.time, record.route, client, action, data, overturn)
        if is_plain:
            self._plain[key] = None
        self.size += len(data)
        while self.size > TEXT_BYTES + BARE_BYTES:
            self._on_shed("record", self._take(next(iter(self._plain or self._records))).route)
        return not is_shed

    def take_batch(self) -> dict[Table, list[LogRow]]:
        batch: dict[Table, list[LogRow]] = {"decisions": [], "audits": []}
        left_over = self.size - BATCH_BYTES
        for _ in range(min(len(self._records), _BATCH_ROWS)):
            key = next(iter(self._records))
            batch[key[0]].append(self._take(key))
            if self.size <= left_over:
                break
        return batch

    def _take(self, key: tuple[Table, str]) -> LogRow:
        row = self._records.pop(key)
        self._plain.pop(key, None)
        self.size -= len(row.data)
        return row


def _encoded(record: DecisionRecord | AuditRecord) -> bytes | None:
    """None where a request holds an integer of over 64 bits, which would not be read back as it was."""
    try:
        return orjson.dumps(record)
    except orjson.JSONEncodeError:
        return None


def _without_text(record: DecisionRecord | AuditRecord) -> DecisionRecord | AuditRecord:
    return (
        replace(record, text=None) if isinstance(record, DecisionRecord) else replace(record, recording=None)
    )
