"""Asks the models each request, and appends their replies to a recording."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.engine import Engine
from allroads.engine.money.budgets import BudgetError
from allroads.errors import InputError, RequestError
from allroads.models.compat.constraints import privacy_of
from allroads.models.replies.parse import Completion
from allroads.offline.recording.cost_estimate import SELF_REPORT_TOKENS, CallTotals
from allroads.offline.recording.format import (
    RecordedReply,
    RecordedRequest,
    RecordingSetup,
    journal_path,
    parse_row,
)
from allroads.offline.recording.journal import AppendOnlyFile, Journal, journaled_engine
from allroads.offline.recording.pending import PendingRequest, request_key
from allroads.schema import Json

# This many failures in a row suggest a wrong key or an outage, so the run stops.
_MAX_FAILURES_IN_A_ROW = 5
# These HTTP statuses blame one request, so they do not count towards `_MAX_FAILURES_IN_A_ROW`.
_BAD_REQUEST_STATUSES = {400, 413, 422}
_CONFIDENCE_QUESTION = "How likely is the proposed answer to be correct? Reply with one number from 0 to 100."


class Recorder:
    """One run of `record`. It resumes from its output, and loses no paid reply if it is stopped."""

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
        self._journal_path = journal_path(output)
        self._engine = journaled_engine(
            config,
            route_name,
            _route_for_recording(self._route),
            Journal(self._journal_path),
            self.paid,
            max_usd,
        )
        self._failures_in_a_row = 0
        self._stopping = False
        self._rows: list[tuple[str, Json]] = [
            (request_key(self._parse_resumable_row(line, where).request), json.loads(line))
            for where, line in self._file.lines
        ]
        self._recorded = {key for key, _ in self._rows}

    def _parse_resumable_row(self, line: str, where: str) -> RecordedRequest:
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
        """The requests that are not in the recording yet."""
        return [entry for entry in self._entries if entry.key not in self._recorded]

    def stop(self) -> None:
        """Lets the requests in progress finish, and starts no more."""
        self._stopping = True

    async def run(self, concurrency: int, advance: Callable[[], None]) -> None:
        """Records the waiting requests, `concurrency` at a time. Calls `advance` after each."""
        queue = iter(self.waiting)

        async def record_from_queue() -> None:
            while not self._stopping and (entry := next(queue, None)):
                await self._record_request(engine, entry)
                advance()

        async with self._engine as engine:
            await engine.warm()
            await asyncio.gather(*(record_from_queue() for _ in range(concurrency)))

    def finish(self, write: Callable[[Iterable[str]], None]) -> None:
        """Has `write` rewrite the recording in the order of the input, with the input's latest labels."""
        places = {entry.key: place for place, entry in enumerate(self._entries)}
        labels = {entry.key: entry.labels for entry in self._entries}
        if rows := sorted(self._rows, key=lambda keyed: places.get(keyed[0], len(places))):
            write(json.dumps(row | labels.get(key, {})) + "\n" for key, row in rows)
        if not self.waiting:
            self._journal_path.unlink(missing_ok=True)

    async def _record_request(self, engine: Engine, entry: PendingRequest) -> None:
        try:
            line = (await self._ask_models(engine, entry)).to_line()
        except RequestError as error:
            self.failures.append((entry, error))
            self._failures_in_a_row += error.status not in _BAD_REQUEST_STATUSES
            self._stopping |= (
                isinstance(error, BudgetError) or self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW
            )
        else:
            self._file.append(line)
            self._rows.append((entry.key, json.loads(line)))
            self._recorded.add(entry.key)
            self._failures_in_a_row = 0

    async def _ask_models(self, engine: Engine, entry: PendingRequest) -> RecordedRequest:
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
        """Adds the model's stated confidence to the first reply with each answer. No other is served."""
        samples = [RecordedReply.model_validate(reply).sample() for reply in replies]
        assessor = Assessor(asked, self._route.policy.by_vote())
        for candidate in (await asyncio.to_thread(assessor.assess, samples)).candidates:
            reply, sample = replies[candidate.samples[0]], samples[candidate.samples[0]]
            reply["verbalised"] = await _ask_verbalised(engine, self._route_name, dict(asked.body), sample)


def _route_for_recording(route: RouteSettings) -> RouteSettings:
    """The route reduced to its models, policy, checks and budget, and to one large model."""
    return RouteSettings(
        sample=route.sample,
        ladder=route.ladder,
        escalate_to=route.escalate_to[:1],
        grader=route.grader,
        judge=route.judge,
        policy=route.policy,
        checks=route.checks,
        budget=route.budget,
    )


async def _ask_verbalised(engine: Engine, route: str, request: Json, sample: Sample) -> float | None:
    """Asks the model that wrote `sample` how confident it is. None if its reply gives no number."""
    proposed = f"{sample.reasoning}\n\n{sample.text}".strip()
    content = (
        f"Question:\n{RequestView(request).text}\n\nProposed answer:\n{proposed}\n\n{_CONFIDENCE_QUESTION}"
    )
    body = {
        "messages": [{"role": "user", "content": content}],
        "temperature": 0,
        "max_tokens": SELF_REPORT_TOKENS,
    }
    return read_verbalised(await engine.call(sample.source, body | privacy_of(request), route))


def read_verbalised(completion: Completion) -> float | None:
    """Reads a stated confidence, such as "85", "85%" or "0.85", as a probability."""
    said = re.search(r"(\d+(?:\.\d+)?)\s*(%?)", completion.first.content)
    if not said or (number := float(said[1])) > 100:
        return None
    is_fraction = "." in said[1] and number <= 1 and not said[2]
    return number if is_fraction else number / 100
