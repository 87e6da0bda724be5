"""Makes a recording, and can be stopped at any moment without losing a reply that was paid for."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from allroads.backends import UpstreamError
from allroads.backends.http import Connections
from allroads.backends.upstream import build_backend
from allroads.confidence.asked import Asked
from allroads.confidence.assessor import Assessor
from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.engine import Engine
from allroads.errors import InputError
from allroads.recording import self_report
from allroads.recording.cost_estimate import Bill
from allroads.recording.format import Reply, Row, Setup, journal_of, parse_row
from allroads.recording.journal import Journal, JournaledBackend, LineFile
from allroads.recording.questions import QuestionEntry
from allroads.schema import Json

_DAY_SECONDS = 86_400
# So many failures in a row mean a wrong key or an outage, and not a bad question.
_MOST_FAILURES_IN_A_ROW = 5
_QUESTIONS_OWN_FAULTS = {400, 413, 422}


class Recorder:
    def __init__(
        self,
        config: Config,
        route: RouteSettings,
        setup: Setup,
        questions: Sequence[QuestionEntry],
        output: Path,
    ) -> None:
        self.failures: list[tuple[QuestionEntry, UpstreamError]] = []
        self.paid = Bill()
        self._route_name = "/".join([*setup.models, "record"])
        self._config = _for_recording(config, self._route_name, route)
        self._route = route
        self._setup = setup
        self._questions = questions
        self._file = LineFile(output)
        self._journal_path = journal_of(output)
        self._journal = Journal(self._journal_path)
        self._failures_in_a_row = 0
        self._stopping = False
        self._recorded = {self._resumed(line, where).question for where, line in self._file.lines}
        self._rows: list[Json] = [json.loads(line) for _, line in self._file.lines]

    def _resumed(self, line: str, where: str) -> Row:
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
    def waiting(self) -> list[QuestionEntry]:
        return [question for question in self._questions if question.text not in self._recorded]

    def stop(self) -> None:
        """Finish the questions that have begun, and begin no more."""
        self._stopping = True

    async def run(self, concurrency: int, advance: Callable[[], None]) -> None:
        connections = Connections()
        backends = {
            name: JournaledBackend(
                build_backend(settings, self._config.limits, connections), name, self._journal, self.paid
            )
            for name, settings in self._config.models.items()
        }
        queue = iter(self.waiting)

        async def work() -> None:
            while not self._stopping and (question := next(queue, None)):
                await self._record(engine, question)
                advance()

        async with Engine(self._config, backends=backends, connections=connections) as engine:
            await engine.warm()
            await asyncio.gather(*(work() for _ in range(concurrency)))

    def finish(self, write: Callable[[Iterable[str]], None]) -> None:
        """Put the rows in the questions' order, with any gold answer that has been corrected since."""
        places = {question.text: place for place, question in enumerate(self._questions)}
        labels = {question.text: question.labels for question in self._questions}
        rows = sorted(
            self._rows,
            key=lambda row: places.get(Asked(row.get("question") or row["request"]).last_words, len(places)),
        )
        if rows:
            write(
                json.dumps(row | labels.get(Asked(row.get("question") or row["request"]).last_words, {}))
                + "\n"
                for row in rows
            )
        if not self.waiting:
            self._journal_path.unlink(missing_ok=True)

    async def _record(self, engine: Engine, question: QuestionEntry) -> None:
        try:
            line = (await self._ask(engine, question)).to_line()
        except UpstreamError as error:
            self.failures.append((question, error))
            self._failures_in_a_row += error.status not in _QUESTIONS_OWN_FAULTS
            self._stopping |= self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW
        else:
            self._file.append(line)
            self._rows.append(json.loads(line))
            self._recorded.add(question.text)
            self._failures_in_a_row = 0

    async def _ask(self, engine: Engine, question: QuestionEntry) -> Row:
        setup = self._setup
        body = {
            "model": self._route_name,
            "messages": [{"role": "user", "content": question.text}],
            "max_tokens": setup.max_tokens,
            # The same in every run, so that a resumed run makes the calls that the journal holds.
            "seed": int(question.digest, 16) % 2**31,
        }
        found = await engine.capture(
            body, setup.reflect, setup.samples, self_check="p_true" in setup.self_reports
        )
        if "verbalised" in setup.self_reports:
            await self._add_self_reports(engine, question.text, found.samples)
        replies = {
            "small": found.samples,
            "middle": found.middle,
            "large": [found.large],
            "reflections": found.reflections,
        }
        return Row.model_validate({"question": question.text, **question.labels, **replies, "setup": setup})

    async def _add_self_reports(self, engine: Engine, question: str, replies: list[Json]) -> None:
        """On the first reply with each answer, since no other can be served."""
        samples = [Reply.model_validate(reply).sample() for reply in replies]
        assessor = Assessor(Asked(question), self._route.policy.by_vote())
        for candidate in (await asyncio.to_thread(assessor.assess, samples)).candidates:
            reply, sample = replies[candidate.samples[0]], samples[candidate.samples[0]]
            reply["verbalised"] = await self_report.ask_verbalised(engine, question, sample)


def _for_recording(config: Config, name: str, route: RouteSettings) -> Config:
    """One route with no budget, whose questions may queue for as long as it takes."""
    models = {}
    for model in filter(None, (*route.sample, *route.ladder, *route.escalate_to, route.judge, route.grader)):
        settings = config.models[model]
        seconds = settings.timeout_seconds or (
            None if settings.kind == "local" else config.limits.timeout_seconds
        )
        models[model] = settings.model_copy(update={"timeout_seconds": seconds})
    # No falling back: a recording holds one large model.
    alone = RouteSettings(
        sample=route.sample,
        ladder=route.ladder,
        escalate_to=route.escalate_to[:1],
        grader=route.grader,
        judge=route.judge,
        policy=route.policy,
    )
    limits = config.limits.model_copy(update={"timeout_seconds": _DAY_SECONDS})
    return Config(models=models, routes={name: alone}, limits=limits)
