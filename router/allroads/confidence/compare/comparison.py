"""Compares the replies to one request: reads each, groups those that agree, and measures their support."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from allroads.confidence.compare.base import (
    AnyReading,
    BrokenReplyError,
    FormError,
    ParsedReply,
)
from allroads.confidence.compare.claims.agreement import contradict
from allroads.confidence.compare.claims.terms import Claims, cited_sources
from allroads.confidence.compare.kinds import Comparers
from allroads.confidence.compare.kinds.values import canonical_json, is_answer_field
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind, Sample, stated_calls
from allroads.confidence.work_limit import WorkLimit, WorkLimitError, stop_if_abandoned

_TEXT_KINDS = {Kind.SHORT_ANSWER, Kind.PROSE}
_MAX_PARTIAL_SUPPORT = 0.9
"""The most support that a reply can get from one that it does not agree with."""
_GROUNDING_SHARE = 0.5
_MAX_PEERS = 16


class Comparison:
    """Compares the replies to one request. Results are cached, so later samples cost only their own work."""

    def __init__(
        self, request: RequestView, pattern: str | None = None, json_fields: Sequence[str] = ()
    ) -> None:
        """`pattern` and `json_fields` are the route's `answer_pattern` and `json_fields` settings."""
        self._request = request
        self._comparers = Comparers(request, pattern, json_fields)
        self._short, self._prose = self._comparers.short, self._comparers.prose
        self._readings: dict[object, AnyReading | None] = {}
        self._differences: dict[tuple[AnyReading, AnyReading], str | None] = {}
        self._similarities: dict[tuple[AnyReading, AnyReading], float] = {}
        self._truths: dict[tuple[str, bool], AnyReading | None] = {}
        self._faults: dict[object, type[Exception]] = {}
        self._past_limit: set[tuple[AnyReading, AnyReading]] = set()
        """The pairs that took more work to compare than is allowed."""
        self._timeouts = 0

    @property
    def unfinished(self) -> int:
        """A count of the checks that hit a limit. Such a reply has no answer, and such a pair disagrees."""
        return self._timeouts + self._short.reader.unfinished

    def read(self, sample: Sample) -> AnyReading | None:
        """Read a reply. Return None if it is cut off, empty, looping or malformed, or failed a check."""
        if not sample.usable:
            return None
        key = _cache_key(sample)
        if key not in self._readings:
            stop_if_abandoned()
            try:
                with WorkLimit(_text_length(sample)):
                    self._readings[key] = self._read_uncached(sample)
            except (BrokenReplyError, RecursionError, TimeoutError) as fault:
                self._readings[key], self._faults[key] = None, type(fault)
        self._timeouts += self._faults.get(key) in (TimeoutError, WorkLimitError)
        reading = self._readings[key]
        return self._with_results(reading, sample) if reading and sample.checks else reading

    def _with_results(self, reading: AnyReading, sample: Sample) -> AnyReading | None:
        if sample.failure:
            return None
        # Where the request is about a program's comments, names or layout, equal behaviour is not enough.
        is_about_text = reading.kind == Kind.CODE and self._request.question.demands.code_quality
        results = tuple(
            each
            for each in sample.checks
            if each.fingerprint
            and (each.covers is None or (each.covers == reading.kind and not is_about_text))
        )
        if results and (reading, results) not in self._readings:
            self._readings[reading, results] = replace(reading, fingerprints={e.check: e for e in results})
        return self._readings[reading, results] if results else reading

    def is_unfit(self, sample: Sample) -> bool:
        """Return whether a sample that was read failed the request's tools or `response_format`."""
        return self._faults.get(_cache_key(sample)) in (FormError, TimeoutError)

    def difference(self, a: AnyReading, b: AnyReading) -> str | None:
        """Return None if they agree. Otherwise return the name of a field that differs, or ""."""
        if a is b:
            return None
        if (a, b) in self._differences:
            return self._differences[a, b]
        if (a, b) not in self._past_limit:
            try:
                with WorkLimit(a.length + b.length):
                    unfinished, found = self.unfinished, self._find_difference(a, b)
            except (RecursionError, WorkLimitError):
                self._past_limit |= {(a, b), (b, a)}
            else:
                if self.unfinished == unfinished:
                    self._differences[a, b] = self._differences[b, a] = found
                return found
        self._timeouts += 1
        return ""

    def groups(self, readings: Sequence[AnyReading | None]) -> list[list[int]]:
        """Group the indexes of the replies that agree, in order of first appearance."""
        counts = Counter(readings)
        groups: list[list[AnyReading]] = []
        for kind, comparer in self._comparers.by_kind.items():
            own = [each for each in readings if each and each.kind == kind]
            if not own:
                continue
            # Replies that were run can agree however they are written, so each is compared with every group.
            were_run = any(each.fingerprints for each in own)
            for shortlist in [range(len(own))] if were_run else comparer.shortlists([e.value for e in own]):
                # Prose is grouped last, and may join a short answer that it only states at more length.
                first = 0 if were_run or kind == Kind.PROSE else len(groups)
                distinct = dict.fromkeys(own[place] for place in shortlist)
                for reading in sorted(distinct, key=lambda r: (-counts[r], -len(r.in_full), r.in_full)):
                    self._add_to_group(reading, groups, first)
        place_of = {reading: place for place, group in enumerate(groups) for reading in group}
        members: list[list[int]] = [[] for _ in groups]
        for index, each in enumerate(readings):
            if each:
                members[place_of[each]].append(index)
        return sorted(members)

    def support(self, readings: Sequence[AnyReading | None], groups: Sequence[Sequence[int]]) -> list[float]:
        """Score each reply from 0 to 1 by how well the others, and any sources in the request, support it."""
        support, answered = [0.0] * len(readings), [index for group in groups for index in group]
        for group in groups if len(readings) > 1 else ():
            stop_if_abandoned()
            others = sorted(set(answered) - set(group))
            peers = [each for index in others[:: len(others) // _MAX_PEERS + 1] if (each := readings[index])]
            for index in group:
                own = readings[index]
                assert own
                partly = (
                    len(others) * fmean([self._cached_similarity(own, peer) for peer in peers])
                    if peers
                    else 0
                )
                agreement = (len(group) - 1 + _MAX_PARTIAL_SUPPORT * partly) / (len(readings) - 1)
                grounding = self._comparers.by_kind[own.kind].grounding(own.value)
                share = 0 if grounding is None else _GROUNDING_SHARE
                support[index] = round((1 - share) * agreement + share * (grounding or 0), 9)
        return support

    def likeness(self, samples: Sequence[Sample], groups: Sequence[Sequence[int]]) -> list[list[float]]:
        """Return how well each reply (column) supports each other one (row), where 1 means they agree."""
        found = [[0.0] * len(samples) for _ in samples]
        read = [(i, place, self.read(samples[i])) for place, group in enumerate(groups) for i in group]
        for (i, ours, a), (j, theirs, b) in product(read, repeat=2):
            assert a and b
            found[i][j] = 1.0 if ours == theirs else self._cached_similarity(a, b)
        return found

    def is_right(self, sample: Sample, truth: str) -> bool | None:
        """Return whether a reply gives the answer that is known to be true, or None if that is unclear."""
        unfinished, own = self.unfinished, self.read(sample.without_failures())
        verdict = own is not None and self._matches_truth(own, truth.strip())
        return None if not verdict and self.unfinished > unfinished else verdict

    def _add_to_group(self, reading: AnyReading, groups: list[list[AnyReading]], first: int) -> None:
        """Add a reading to the first group from index `first` on that it agrees with, or to a new group.

        It must agree with every member, so that a vague reply never links two replies that differ.
        """
        stop_if_abandoned()
        for group in groups[first:]:
            if all(self.difference(reading, member) is None for member in group):
                group.append(reading)
                return
        groups.append([reading])

    def _read_uncached(self, sample: Sample) -> AnyReading | None:
        if given := (sample.answer or "").strip():
            return self._short.read_given(given, sample.text)
        text = self._request.visible_text(sample.text) or "\n".join(sample.steps or ())
        reply = ParsedReply(text, sample.tool_calls)
        return self._comparers.read(reply) if text or sample.tool_calls else None

    def _find_difference(self, a: AnyReading, b: AnyReading) -> str | None:
        results = [
            (own, b.fingerprints[name]) for name, own in a.fingerprints.items() if name in b.fingerprints
        ]
        if any(ours.fingerprint != theirs.fingerprint for ours, theirs in results):
            return self._difference_in_text(a, b) or ""
        if any(ours.covers is None for ours, _ in results):
            return None
        if results:
            # Only their code was run, and what they say about it may still conflict.
            return "" if self._prose.remarks_conflict(a.remarks, b.remarks) else None
        return self._difference_in_text(a, b)

    def _difference_in_text(self, a: AnyReading, b: AnyReading) -> str | None:
        if Kind.PROSE in (a.kind, b.kind) and {a.kind, b.kind} <= _TEXT_KINDS:
            found = self._prose.difference(self._claims(a), self._claims(b))
            if found is None and self._prose.wording.differs(a.working, b.working, is_answer=False):
                return ""
        else:
            found = self._comparers.by_kind[a.kind].difference(a.value, b.value) if a.kind == b.kind else ""
        return "" if found is None and self._differ_beside_the_answer(a, b) else found

    def _differ_beside_the_answer(self, a: AnyReading, b: AnyReading) -> bool:
        """Return whether two replies with the same answer conflict in the rest of their text."""
        contradictions = self._prose.contradictions
        if self._prose.remarks_conflict(a.remarks, b.remarks) or contradictions.contradict(
            a.set_aside, b.set_aside
        ):
            return True
        # Beside a short answer, any text may be meant for the reader. In other kinds, only the remarks are.
        beside = (a.set_aside, b.set_aside) if a.kind == Kind.SHORT_ANSWER else (a.remarks, b.remarks)
        if contradictions.have_different_remarks(*beside, a.answer):
            return True
        if not self._request.question.demands.citations:
            return False
        ours, theirs = (cited_sources(f"{each.answer}\n{each.working}") for each in (a, b))
        return bool(ours - theirs and theirs - ours)

    def _cached_similarity(self, a: AnyReading, b: AnyReading) -> float:
        if (a, b) not in self._similarities:
            try:
                with WorkLimit(a.length + b.length):
                    self._similarities[a, b] = self._measure_similarity(a, b)
            except (RecursionError, WorkLimitError):
                self._similarities[a, b] = 0.0
        return self._similarities[a, b]

    def _measure_similarity(self, a: AnyReading, b: AnyReading) -> float:
        if a.kind == b.kind:
            alike = self._comparers.by_kind[a.kind].similarity(a.value, b.value)
        else:
            alike = (
                self._prose.similarity(self._claims(a), self._claims(b))
                if {a.kind, b.kind} <= _TEXT_KINDS
                else 0
            )
        # If the request offers tools, two replies that call none are at least half alike.
        return (1 + alike) / 2 if self._request.tools and Kind.TOOL_CALL not in (a.kind, b.kind) else alike

    def _claims(self, reading: AnyReading) -> Claims:
        return self._prose.claims(reading.working or reading.answer)

    def _read_truth(self, truth: str, *, is_call: bool) -> AnyReading | None:
        if (truth, is_call) not in self._truths:
            try:
                with WorkLimit(len(truth)):
                    reply = ParsedReply(truth, stated_calls(truth) if is_call else ())
                    self._truths[truth, is_call] = self._comparers.read(reply)
            except (BrokenReplyError, RecursionError, TimeoutError):
                return None
        return self._truths[truth, is_call]

    def _matches_truth(self, own: AnyReading, truth: str) -> bool | None:
        true = self._read_truth(truth, is_call=own.kind == Kind.TOOL_CALL)
        if true and self.difference(own, true) is None:
            return True
        if own.kind == Kind.PROSE:
            is_refuted = true and (true.kind != Kind.PROSE or contradict(own.value, true.value))
            return False if is_refuted else None
        if own.kind in (Kind.JSON, Kind.FIELDS) and not (true and true.kind == own.kind):
            # A bare truth such as `spam` refers to the only field, or to the one called `answer`.
            fields = own.value if isinstance(own.value, dict) else {"": own.value}
            named = [value for name, value in fields.items() if len(fields) == 1 or is_answer_field(name)]
            if not named or truth.startswith("{"):
                return None
            own = self._short.read_given(named[0] if isinstance(named[0], str) else canonical_json(named[0]))
        # Try the truth as a bare answer, and also as a worked solution whose final answer was extracted.
        truths = [self._short.read_given(truth), *([true] if true and true.kind == Kind.SHORT_ANSWER else [])]
        return own.kind == Kind.SHORT_ANSWER and any(
            self._short.matches_truth(own.value, each.value) for each in truths
        )


def _text_length(sample: Sample) -> int:
    calls = (text for call in sample.tool_calls for text in call)
    return sum(map(len, (sample.text, sample.answer or "", *(sample.steps or ()), *calls)))


def _cache_key(sample: Sample) -> object:
    return sample.text, sample.tool_calls, sample.steps, sample.answer
