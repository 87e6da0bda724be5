"""The requests that `record` asks, from question files and logs, with a count of what is left out."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.engine.request.parse import ChatRequest
from allroads.errors import InputError, RequestError
from allroads.models.compat.constraints import refuse_unless_taken
from allroads.offline.recording.logs import batch
from allroads.offline.recording.logs.checks import ReplyReuse, checked
from allroads.offline.recording.logs.formats import BATCH, BATCH_RESULTS, LogFormat, format_of, unknown_shape
from allroads.offline.recording.logs.logged import LoggedCall, SkipError, SkipReason
from allroads.offline.recording.pending import PendingRequest, RequestSample
from allroads.offline.recording.rows import read_rows
from allroads.policy.reasons import Reason
from allroads.schema import Json, validate

LOG_LIMIT = 1000
# Field names come from the log, and so could be without end.
_MOST_CAUSES, _LONGEST_NAME = 40, 160
# What Python raises where a row has a list for an object, or lacks a key that its format requires.
_MALFORMED = (TypeError, AttributeError, LookupError, ValueError, OverflowError)

Rows = Iterator[tuple[str, object]]


class RowCounts:
    """Rows by cause, each with the place of its first."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, str] = {}

    def add(self, cause: str, where: str) -> None:
        cause = cause[:_LONGEST_NAME] if cause in self.counts or len(self.counts) < _MOST_CAUSES else "others"
        self.counts[cause] += 1
        self.places.setdefault(cause, where)

    def lines(self, verb: str) -> list[str]:
        return [
            f"{verb} {count:,}: {cause} ({'first at ' * (count > 1)}{self.places[cause]})."
            for cause, count in self.counts.most_common()
        ]


@dataclass(slots=True)
class RequestsToRecord:
    entries: list[PendingRequest] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    usable: int = 0
    """Rows, with their repeats."""
    is_sample: bool = False
    skipped: RowCounts = field(default_factory=RowCounts)
    notes: RowCounts = field(default_factory=RowCounts)
    unsent: RowCounts = field(default_factory=RowCounts)

    def lines(self) -> list[str]:
        lines = [*self.files, *self.skipped.lines("Skipped"), *self.notes.lines("Note on")]
        if fields := ", ".join(f"{name} ({count:,})" for name, count in self.unsent.counts.most_common()):
            lines.append(f"Fields that are not sent, and in how many rows: {fields}.")
        if self.is_sample:
            lines.append(
                f"Took a uniform sample of {len(self.entries):,} distinct requests from "
                f"{self.usable:,} rows. --limit sets its size."
            )
        elif repeats := self.usable - len(self.entries):
            lines.append(f"Repeats of an earlier request, which is asked once: {repeats:,}.")
        return lines


def read_inputs(
    paths: Sequence[Path],
    config: Config,
    route: RouteSettings,
    limit: int | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> RequestsToRecord:
    """With no `limit`, questions are all taken, and logs are sampled. `advance` is told of bytes read."""
    reader, results = _Reader(config, route, limit), []
    files = [_opened(path, advance) for path in paths]
    reader.will_join = any(found is BATCH_RESULTS for _, found, _ in files)
    for path, found, rows in files:
        if found is BATCH_RESULTS:
            results.append((path, rows))
        else:
            reader.read(path, found, rows)
    if results and not any(found is BATCH for _, found, _ in files):
        raise InputError(f"{results[0][0]} holds Batch results, and no requests. Give the input file too.")
    reader.join(results)
    inputs = reader.inputs
    inputs.entries, inputs.is_sample = list(reader.sample.entries.values()), reader.sample.is_partial
    if not inputs.entries:
        raise InputError("\n".join(["no request can be recorded.", *inputs.lines()]))
    return inputs


def _opened(path: Path, advance: Callable[[int], None]) -> tuple[Path, LogFormat, Rows]:
    """The first row that is not too large says what a file is."""
    rows, passed = read_rows(path, advance), []
    for where, row in rows:
        passed.append((where, row))
        if found := format_of(row):
            return path, found, itertools.chain(passed, rows)
        if not isinstance(row, SkipError):
            raise row if isinstance(row, InputError) else unknown_shape(row, where)
    raise InputError(
        f"{passed[0][0]}: {passed[0][1]}" if passed else f"{path} holds no questions or requests"
    )


class _Reader:
    def __init__(self, config: Config, route: RouteSettings, limit: int | None) -> None:
        self.inputs = RequestsToRecord()
        self.sample = RequestSample(limit or LOG_LIMIT)
        self.will_join = False
        self._has_limit = limit is not None
        self._large = ReplyReuse(config, route.escalate_to[0])
        self._models = {name: config.models[name] for name in (*route.sample, route.escalate_to[0])}
        self._batch: dict[str, tuple[str, Json] | None] = {}
        """By `custom_id`: a request's key and what says who was asked. None for an id that is not unique."""

    def read(self, path: Path, kind: LogFormat, rows: Rows) -> None:
        count = 0
        for where, row in rows:
            count += 1
            try:
                self._add(row, where, kind)
            except SkipError as cause:
                self.inputs.skipped.add(str(cause), where)
            except InputError:
                raise
            except _MALFORMED:
                if not kind.is_log:
                    raise InputError(f"{where}: {SkipReason.DAMAGED}") from None
                self.inputs.skipped.add(SkipReason.DAMAGED, where)
        self._tell(path, kind, count)

    def _tell(self, path: Path, kind: LogFormat, count: int) -> None:
        self.inputs.files.append(f"Read {path} as {kind.name}: {count:,} row{'s' * (count != 1)}.")

    def _add(self, row: object, where: str, kind: LogFormat) -> None:
        if isinstance(row, SkipError):
            raise row
        if not (found := format_of(row)) or not isinstance(row, dict):
            if kind.is_log:
                raise SkipError(SkipReason.DAMAGED if isinstance(row, InputError) else SkipReason.UNKNOWN)
            raise row if isinstance(row, InputError) else unknown_shape(row, where)
        # Bodies for embeddings and the Responses API have an `input`, as questions may.
        if kind.is_log and not found.is_log and "question" not in row:
            raise SkipError(SkipReason.NOT_CHAT)
        joins = found is BATCH and self.will_join
        if joins:
            joins = (custom_id := str(row["custom_id"])) not in self._batch
            self._batch[custom_id] = None
        logged = found.read(row, where)
        body, unsent = self._request(logged) if found.is_log else (logged.body, logged.unsent)
        entry = validate(PendingRequest, {"request": body, **logged.labels}, where)
        self._keep(entry, logged, where, kind)
        if joins:
            self._batch[custom_id] = entry.key, {name: logged.body.get(name) for name in ("model", "n")}
        self.inputs.usable += 1
        prefill = ["ends with an assistant message, which is sent"] * (
            body["messages"][-1]["role"] == "assistant"
        )
        other = self._large.other_author(logged) if logged.reply else None
        not_reused = [f"the logged reply is from {other}, so '{self._large.name}' is asked"] * bool(other)
        for note in (*logged.notes, *prefill, *not_reused):
            self.inputs.notes.add(note, where)
        for name in unsent:
            self.inputs.unsent.add(name, where)

    def _request(self, logged: LoggedCall) -> tuple[Json, Sequence[str]]:
        request, unsent = checked(logged)
        self._refuse_unfit(request)
        return request.body, unsent

    def _refuse_unfit(self, request: ChatRequest) -> None:
        """In service, no policy would be asked about such a request."""
        for name, model in self._models.items():
            if why := request.obstacle_for(model):
                raise SkipError(f"by the config, '{name}' cannot take it ({Reason(why).phrase})")
            try:
                refuse_unless_taken(request.body, name, model)
            except RequestError as error:
                raise SkipError(f"its `{error.param}` would not reach '{name}'") from None

    def _keep(self, entry: PendingRequest, logged: LoggedCall, where: str, kind: LogFormat) -> None:
        if earlier := self.sample.entries.get(entry.key):
            if earlier.gold != entry.gold and (not kind.is_log or (earlier.gold and entry.gold)):
                raise InputError(f"{where}: this question came earlier with another gold answer. Keep one.")
            if entry.gold:
                self.sample.entries[entry.key] = earlier.model_copy(update={"gold": entry.gold})
        elif not self.sample.offer(entry, is_exempt=not (kind.is_log or self._has_limit)):
            return
        self._reuse(entry.key, logged)

    def _reuse(self, key: str, logged: LoggedCall) -> None:
        if logged.reply and not (entry := self.sample.entries[key]).large:
            # A reply that cannot be read is bought again.
            with contextlib.suppress(*_MALFORMED):
                large = self._large.reply_in(logged, entry.request)
                self.sample.entries[key] = entry.model_copy(update={"large": large})

    def join(self, results: Sequence[tuple[Path, Rows]]) -> None:
        failed, answered = {}, set()
        for path, rows in results:
            count = 0
            for where, row in rows:
                count += 1
                if not isinstance(row, dict) or not batch.is_result(row):
                    self.inputs.skipped.add(
                        str(row) if isinstance(row, SkipError) else SkipReason.DAMAGED, where
                    )
                elif not (asked := self._batch.get(str(row["custom_id"]))):
                    self.inputs.notes.add("a result is unused: no single request has its custom_id", where)
                elif asked[0] not in self.sample.entries:
                    continue
                elif (reply := batch.reply_in(row)) is None:
                    failed[asked[0]] = where
                else:
                    answered.add(asked[0])
                    self._reuse(asked[0], LoggedCall(asked[1], reply=reply))
            self._tell(path, BATCH_RESULTS, count)
        for key, where in failed.items():
            if key not in answered:
                del self.sample.entries[key]
                self.inputs.usable -= 1
                self.inputs.skipped.add(SkipReason.FAILED, where)
