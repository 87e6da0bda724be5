"""Deleting from SQLite, a batch at a time. The caller holds the transaction."""

import math
import sqlite3
import time

from allroads.state.database import PRUNE_BYTES, PRUNE_ROWS, WRITER_SECONDS, Deleted, PruneStep, Table
from allroads.state.decision_log.tallies import HOUR, expiry

_IS_PLAIN = """NOT EXISTS (SELECT 1 FROM audits WHERE audits.id = decisions.id)
    AND NOT EXISTS (SELECT 1 FROM feedback WHERE feedback.id = decisions.id)
    AND json_extract(record, '$.cheap_was_worse') IS NULL"""
_RECORD_BYTES = "length(CAST(record AS BLOB))"
_TEXT_BYTES = "coalesce(length(CAST(json_extract(record, '$.text') AS BLOB)), 0)"
_AUDIT_BYTES = f"coalesce((SELECT {_RECORD_BYTES} FROM audits WHERE audits.id = decisions.id), 0)"
# For each tier that keeps labels: which decisions it deletes, and which lose their text.
_LOSSES = {
    PruneStep.TEXT: ("false", _IS_PLAIN),
    PruneStep.PLAIN: (_IS_PLAIN, "false"),
    PruneStep.ALL_BUT_LABELS: (_IS_PLAIN, "true"),
}

# Tallies of no length are the store's notes on itself, which every format leaves alone.
NOTES = "seconds = 0 AND start = 0"
_MARKS = f"{NOTES} AND route = 'marks'"
"""For a tier, the time before which nothing of it is left, so that no batch reads a row twice."""


def size(db: sqlite3.Connection) -> int:
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(db.execute(query).fetchall()[0][0])


def rewind(db: sqlite3.Connection, moment: float) -> None:
    """For a record that arrives late."""
    db.execute(f"UPDATE tallies SET amount = ? WHERE {_MARKS} AND amount > ?", [moment, moment])


def expire(db: sqlite3.Connection, tier: PruneStep, oldest: float) -> Deleted:
    for seconds, start in expiry(oldest).items():
        db.execute("DELETE FROM tallies WHERE seconds = ? AND start < ?", [seconds, start])
    db.execute("DELETE FROM spend WHERE end < ?", [time.time() - HOUR])
    db.execute("DELETE FROM writers WHERE time < ?", [time.time() - WRITER_SECONDS])
    return _delete(db, tier, oldest, PRUNE_BYTES)


def shrink(db: sqlite3.Connection, tier: PruneStep, max_bytes: int) -> Deleted:
    wanted = min(size(db) - max_bytes, PRUNE_BYTES)
    return _delete(db, tier, math.inf, wanted) if wanted > 0 else Deleted()


def _delete(db: sqlite3.Connection, tier: PruneStep, until: float, wanted: int) -> Deleted:
    """Delete the tier's oldest records up to a time, and stop once `wanted` bytes are free."""
    if tier is PruneStep.LABELS:
        return _delete_oldest(db, until, wanted)
    mark = f"SELECT coalesce(max(amount), 0) FROM tallies WHERE {_MARKS} AND name = ?"
    [(start,)] = db.execute(mark, [tier]).fetchall()
    if start > until:
        return Deleted()
    goes, loses_text = _LOSSES[tier]
    text_bytes = f"{_TEXT_BYTES} + {_AUDIT_BYTES}"
    gain = f"CASE WHEN {goes} THEN {_RECORD_BYTES} WHEN {loses_text} THEN {text_bytes} ELSE 0 END"
    end, is_full = _batch_end(db, "decisions", gain, (start, until), wanted)
    batch = "FROM decisions WHERE time BETWEEN ? AND ?"
    decisions = db.execute(f"DELETE {batch} AND {goes}", [start, end]).rowcount
    # An update would leave each row on its page, and so free no room.
    without_text = f"""REPLACE INTO decisions
        SELECT id, time, route, client, action, json_set(record, '$.text', NULL)
        {batch} AND {loses_text} AND json_type(record, '$.text') != 'null'"""
    texts = db.execute(without_text, [start, end]).rowcount
    without_recording = f"""REPLACE INTO audits
        SELECT id, time, json_set(record, '$.recording', NULL) FROM audits
        WHERE json_type(record, '$.recording') != 'null' AND id IN (SELECT id {batch} AND {loses_text})"""
    db.execute(without_recording, [start, end])
    db.execute("REPLACE INTO tallies VALUES (0, 0, 'marks', ?, ?)", [tier, math.nextafter(end, math.inf)])
    return Deleted(texts, decisions, has_more=is_full)


def _delete_oldest(db: sqlite3.Connection, until: float, wanted: int) -> Deleted:
    ends = (
        _batch_end(db, "decisions", f"{_RECORD_BYTES} + {_AUDIT_BYTES}", (0, until), wanted),
        _batch_end(db, "audits", _RECORD_BYTES, (0, until), wanted),
    )
    end = min((end for end, is_full in ends if is_full), default=until)
    decisions, audits, feedback = (
        db.execute(f"DELETE FROM {table} WHERE time <= ?", [end]).rowcount
        for table in ("decisions", "audits", "feedback")
    )
    return Deleted(0, decisions, audits, feedback, has_more=end < until)


def _batch_end(
    db: sqlite3.Connection, table: Table, gain: str, period: tuple[float, float], wanted: int
) -> tuple[float, bool]:
    """The time of a batch's last row, and whether it filled up before the period ran out."""
    # Recursive, so that it reads no row beyond the last that it needs.
    query = f"""WITH RECURSIVE walk (at, name, taken, bytes) AS (
            SELECT :start, '', 0, 0
            UNION ALL
            SELECT time, id, taken + 1, bytes + {gain} FROM walk, {table}
            WHERE taken < :rows AND bytes < :wanted AND {table}.rowid = (
                SELECT rowid FROM {table} WHERE (time, id) > (at, name) AND time <= :until
                ORDER BY time, id LIMIT 1
            )
        ) SELECT max(at), max(taken) >= :rows OR max(bytes) >= :wanted FROM walk"""
    values = {"start": period[0], "until": period[1], "rows": PRUNE_ROWS, "wanted": wanted}
    [(end, is_full)] = db.execute(query, values).fetchall()
    return end, bool(is_full)
