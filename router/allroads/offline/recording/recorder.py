"""Makes a recording, and can be stopped at any moment without losing a reply that was paid for."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.engine import Engine
from allroads.engine.money.budgets import BudgetError
from allroads.errors import InputError, RequestError
from allroads.offline.recording import self_report
from allroads.offline.recording.cost_estimate import CallTotals
from allroads.offline.recording.format import (
    RecordedReply,
    RecordedRequest,
    RecordingSetup,
    journal_of,
    parse_row,
)
from allroads.offline.recording.journal import AppendOnlyFile, Journal, journaled_engine
from allroads.offline.recording.pending import PendingRequest, key_of
from allroads.schema import Json

# So many failures in a row mean a wrong key or an outage, and not a bad request.
_MOST_FAILURES_IN_A_ROW = 5
_REQUESTS_OWN_FAULTS = {400, 413, 422}


class Recorder:
    def __init__(
        self,
        config: Config,
        route_name: str,
        setup: RecordingSetup,
        entries: Sequence[PendingRequest],
        output: Path,
        max_usd: float | None = None,
    ) -> None:
        self.failures: list[tuple[PendingRequest, RequestError]] = []
        self.paid = CallTotals()
        self._route_name = route_name
        self._route = config.routes[route_name]
        self._setup = setup
        self._entries = entries
        self._file = AppendOnlyFile(output)
        self._journal_path = journal_of(output)
        self._engine = journaled_engine(
            config, route_name, _for_recording(self._route), Journal(self._journal_path), self.paid, max_usd
        )
        self._failures_in_a_row = 0
        self._stopping = False
        self._rows: list[tuple[str, Json]] = [
            (key_of(self._resumed(line, where).request), json.loads(line)) for where, line in self._file.lines
        ]
        self._recorded = {key for key, _ in self._rows}

    def _resumed(self, line: str, where: str) -> RecordedRequest:
        try:
            row = parse_row(line, where)
        except InputError as error:
            raise InputError(
                f"the output exists, and is not a recording that can be resumed: {error}"
            ) from None
        if row.setup != self._setup:
            before = row.setup.model_dump() if row.setup else {}
            changed = ", ".join(key for key, value in self._setup if before.get(key) != value)
            raise InputError(
                f"{where}: recorded with other settings ({changed}). Use the same, or name another --output."
            )
        return row

    @property
    def waiting(self) -> list[PendingRequest]:
        return [entry for entry in self._entries if entry.key not in self._recorded]

    def stop(self) -> None:
        """Finish the requests that have begun, and begin no more."""
        self._stopping = True

    async def run(self, concurrency: int, advance: Callable[[], None]) -> None:
        queue = iter(self.waiting)

        async def work() -> None:
            while not self._stopping and (entry := next(queue, None)):
                await self._record(engine, entry)
                advance()

        async with self._engine as engine:
            await engine.warm()
            await asyncio.gather(*(work() for _ in range(concurrency)))

    def finish(self, write: Callable[[Iterable[str]], None]) -> None:
        """Put the rows in the entries' order, with any label that has been corrected since."""
        places = {entry.key: place for place, entry in enumerate(self._entries)}
        labels = {entry.key: entry.labels for entry in self._entries}
        if rows := sorted(self._rows, key=lambda keyed: places.get(keyed[0], len(places))):
            write(json.dumps(row | labels.get(key, {})) + "\n" for key, row in rows)
        if not self.waiting:
            self._journal_path.unlink(missing_ok=True)

    async def _record(self, engine: Engine, entry: PendingRequest) -> None:
        try:
            line = (await self._ask(engine, entry)).to_line()
        except RequestError as error:
            self.failures.append((entry, error))
            self._failures_in_a_row += error.status not in _REQUESTS_OWN_FAULTS
            self._stopping |= (
                isinstance(error, BudgetError) or self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW
            )
        else:
            self._file.append(line)
            self._rows.append((entry.key, json.loads(line)))
            self._recorded.add(entry.key)
            self._failures_in_a_row = 0

    async def _ask(self, engine: Engine, entry: PendingRequest) -> RecordedRequest:
        setup = self._setup
        body = {"seed": entry.seed, **entry.request, "model": self._route_name}
        if setup.max_tokens:
            field = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
            body[field] = min(setup.max_tokens, body.get(field, setup.max_tokens))
        found = await engine.capture(
            body, setup.reflect, setup.samples, large=entry.large, self_check="p_true" in setup.self_reports
        )
        if "verbalised" in setup.self_reports:
            await self._add_verbalised(engine, RequestView(entry.request), found.samples)
        replies = {
            "small": found.samples,
            "middle": found.middle,
            "large": [found.large],
            "reflections": found.reflections,
        }
        return RecordedRequest.model_validate(
            {"request": entry.request, **entry.labels, **replies, "setup": setup}
        )

    async def _add_verbalised(self, engine: Engine, asked: RequestView, replies: list[Json]) -> None:
        """On the first reply with each answer, since no other can be served."""
        samples = [RecordedReply.model_validate(reply).sample() for reply in replies]
        assessor = Assessor(asked, self._route.policy.by_vote())
        for candidate in (await asyncio.to_thread(assessor.assess, samples)).candidates:
            reply, sample = replies[candidate.samples[0]], samples[candidate.samples[0]]
            reply["verbalised"] = await self_report.ask_verbalised(
                engine, self._route_name, dict(asked.body), sample
            )


def _for_recording(route: RouteSettings) -> RouteSettings:
    """The route's models, policy and budget. It has no fallback: a recording holds one large model."""
    return RouteSettings(
        sample=route.sample,
        ladder=route.ladder,
        escalate_to=route.escalate_to[:1],
        grader=route.grader,
        judge=route.judge,
        policy=route.policy,
        budget=route.budget,
    )
