"""Carries out a `PruneBatch` in SQLite. The caller holds the transaction."""

import math
import sqlite3

from allroads.state.database import Deleted, LogTable, PruneAction, PruneBatch, PruneStep

_IS_UNLABELLED = """NOT EXISTS (SELECT 1 FROM audits WHERE audits.id = decisions.id)
    AND NOT EXISTS (SELECT 1 FROM feedback WHERE feedback.id = decisions.id)
    AND json_extract(record, '$.cheap_was_worse') IS NULL"""
_RECORD_BYTES = "length(CAST(record AS BLOB))"
_TEXT_BYTES = "coalesce(length(CAST(json_extract(record, '$.text') AS BLOB)), 0)"
_AUDIT_BYTES = f"coalesce((SELECT {_RECORD_BYTES} FROM audits WHERE audits.id = decisions.id), 0)"

SETTINGS = "seconds = 0 AND start = 0"
"""The rows of `tallies` that hold the store's own settings. No release reads or deletes them as tallies."""
_MARKS = f"{SETTINGS} AND route = 'marks'"
"""The settings that say, for each step, the time up to which it has been applied."""


def size(db: sqlite3.Connection) -> int:
    """The bytes in the pages that are in use."""
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(db.execute(query).fetchall()[0][0])


def rewind(db: sqlite3.Connection, moment: float) -> None:
    """Make every step go back to `moment`, for a record that was written after the step had passed it."""
    db.execute(f"UPDATE tallies SET amount = ? WHERE {_MARKS} AND amount > ?", [moment, moment])


def prune(db: sqlite3.Connection, batch: PruneBatch) -> Deleted:
    step, wanted = batch.step, min(size(db) - batch.until_size, batch.max_bytes)
    if wanted <= 0:
        return Deleted()
    if step.labelled is PruneAction.DELETE:
        return _delete_oldest(db, batch, wanted)
    mark = f"SELECT coalesce(max(amount), 0) FROM tallies WHERE {_MARKS} AND name = ?"
    [(start,)] = db.execute(mark, [step.name]).fetchall()
    if start > batch.until_time:
        return Deleted()
    is_deleted, loses_text = (
        _condition_for(step, PruneAction.DELETE),
        _condition_for(step, PruneAction.DROP_TEXT),
    )
    text_bytes = f"{_TEXT_BYTES} + {_AUDIT_BYTES}"
    gain = f"CASE WHEN {is_deleted} THEN {_RECORD_BYTES} WHEN {loses_text} THEN {text_bytes} ELSE 0 END"
    end, is_full = _batch_end(db, "decisions", gain, start, batch, wanted)
    in_batch = "FROM decisions WHERE time BETWEEN ? AND ?"
    decisions = db.execute(f"DELETE {in_batch} AND {is_deleted}", [start, end]).rowcount
    # Rows are replaced, since an UPDATE would leave each on its page and so free no room.
    without_text = f"""REPLACE INTO decisions
        SELECT id, time, route, client, action, json_set(record, '$.text', NULL)
        {in_batch} AND {loses_text} AND json_type(record, '$.text') != 'null'"""
    texts = db.execute(without_text, [start, end]).rowcount
    without_recording = f"""REPLACE INTO audits
        SELECT id, time, json_set(record, '$.recording', NULL) FROM audits
        WHERE json_type(record, '$.recording') != 'null' AND id IN (SELECT id {in_batch} AND {loses_text})"""
    db.execute(without_recording, [start, end])
    db.execute(
        "REPLACE INTO tallies VALUES (0, 0, 'marks', ?, ?)", [step.name, math.nextafter(end, math.inf)]
    )
    return Deleted(texts, decisions, has_more=is_full)


def _condition_for(step: PruneStep, action: PruneAction) -> str:
    """The SQL condition for the decisions to which the step does this."""
    kinds = (step.unlabelled, _IS_UNLABELLED), (step.labelled, f"NOT ({_IS_UNLABELLED})")
    return f"({' OR '.join(condition for planned, condition in kinds if planned is action) or 'false'})"


def _delete_oldest(db: sqlite3.Connection, batch: PruneBatch, wanted: float) -> Deleted:
    """Delete from all three tables up to one time, so that no audit or feedback is left behind."""
    ends = (
        _batch_end(db, "decisions", f"{_RECORD_BYTES} + {_AUDIT_BYTES}", 0, batch, wanted),
        _batch_end(db, "audits", _RECORD_BYTES, 0, batch, wanted),
    )
    end = min((end for end, is_full in ends if is_full), default=batch.until_time)
    decisions, audits, feedback = (
        db.execute(f"DELETE FROM {table} WHERE time <= ?", [end]).rowcount
        for table in ("decisions", "audits", "feedback")
    )
    return Deleted(0, decisions, audits, feedback, has_more=end < batch.until_time)


def _batch_end(
    db: sqlite3.Connection, table: LogTable, gain: str, start: float, batch: PruneBatch, wanted: float
) -> tuple[float, bool]:
    """The time of the batch's last row, and whether the batch is full.

    Rows are taken from `start` until they free `wanted` bytes. `gain` is the SQL for what one row frees.
    """
    # The query is recursive so that it reads no row beyond the last that it needs.
    query = f"""WITH RECURSIVE walk (at, name, taken, bytes) AS (
            SELECT :start, '', 0, 0
            UNION ALL
            SELECT time, id, taken + 1, bytes + {gain} FROM walk, {table}
            WHERE taken < :rows AND bytes < :wanted AND {table}.rowid = (
                SELECT rowid FROM {table} WHERE (time, id) > (at, name) AND time <= :until
                ORDER BY time, id LIMIT 1
            )
        ) SELECT max(at), max(taken) >= :rows OR max(bytes) >= :wanted FROM walk"""
    values = {"start": start, "until": batch.until_time, "rows": batch.max_rows, "wanted": wanted}
    [(end, is_full)] = db.execute(query, values).fetchall()
    return end, bool(is_full)
