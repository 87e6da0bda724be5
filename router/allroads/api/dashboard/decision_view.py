"""What the page shows of a decision's replies, rebuilt from the stored text.

That is each reply's answer, the reasoning graph, and a line-by-line diff of structured replies. A `place` is
an answer's position in the ranking, where 0 is the leading answer.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from allroads.confidence.assessor import Assessor
from allroads.confidence.compare import AnyReading, Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment, Candidate, Kind, Sample, calls_in, stated_calls
from allroads.confidence.scoring import stepwise
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError
from allroads.models.backend import Purpose
from allroads.policy.protocol import Action
from allroads.schema import Json
from allroads.state import RequestStatus
from allroads.state.decision_log.records import is_cheap

_MOST_RIVALS = 4


def describe_replies(record: Json, settings: ScoringSettings) -> Json:
    """Describe each reply's answer, how the answers differ, and the reasoning graph.

    This can take seconds, so call it on a thread. It calls no model, not even the route's judge.
    """
    text = record["text"]
    assessor = _build_assessor(text, settings)
    samples = [*map(_parse_sample, text["samples"])]
    # The stored confidences are used, since a tuned policy, a judge or an old config may have given them.
    answers = [
        Candidate(each["answer"], each["confidence"], tuple(each["samples"])) for each in text["answers"]
    ]
    voted_answers = _VotedAnswers(assessor.comparison, samples, answers)
    reflection = text.get("reflection")
    second = reflection and reflection["reply"] and _parse_sample(reflection["reply"])
    served, large = _served_reply(record), _large_model_reply(record)
    large_view = large and voted_answers.describe(large)
    truth = (record["feedback"] or {}).get("answer")
    true_place = voted_answers.place_of_truth(truth) if truth else None

    # Suspect steps are marked against the best answer known: the truth, the large model's, or the leader.
    against, place = "leader", 0 if answers else None
    if true_place is not None:
        against, place = "truth", true_place
    elif large_view and large_view["kind"]:
        against, place = "large", large_view["place"]
    view = _graph_and_chains(
        assessor, samples, answers, place, settings, trusts_reference=against != "leader"
    )
    if reflection:
        if against == "leader":
            against = "told"
            for chain in view["chains"]:
                chain["suspect"] = None
        chain = view["chains"][reflection["sample"]]
        chain["told"] = stepwise.step_named_in(reflection["told"])
        if against == "told":
            chain["suspect"] = chain["told"]

    rungs = {call["model"] for call in record["calls"] if call["purpose"] == Purpose.LADDER}
    return view | {
        "messages": (text.get("request") or {}).get("messages", []),
        "samples": [
            voted_answers.describe(each, index) | {"is_rung": each.source in rungs}
            for index, each in enumerate(samples)
        ],
        "chosen": text.get("best") if record["status"] == RequestStatus.OK and is_cheap(record) else None,
        "served": served and voted_answers.describe(served),
        "large": large_view,
        "reflection": reflection and reflection | {"reply": second and voted_answers.describe(second)},
        "pick": settings.pick,
        "true_place": true_place,
        "marked_against": against if place is not None else None,
        "differences": voted_answers.differences({"reflection": second, "large": large}),
        "without_judge": settings.matcher == "llm",
    }


def _graph_and_chains(
    assessor: Assessor,
    samples: Sequence[Sample],
    answers: Sequence[Candidate],
    reference: int | None,
    settings: ScoringSettings,
    *,
    trusts_reference: bool,
) -> Json:
    """The reasoning graph, and each sample's steps scored against the answer in the place `reference`.

    With no reference, no step is marked as suspect. With `trusts_reference`, none is in the samples that gave
    that answer.
    """
    ranked = sorted(answers, key=lambda each: each is not answers[reference or 0])
    assessment = Assessment(assessor.assess(samples).chains, tuple(ranked))
    question = assessor.asked.question.text
    try:
        found = stepwise.attribute(question, assessment, settings.step_scorer, weights=settings.step_weights)
    except InputError:
        # The step scorers that use a model refuse long chains, so fall back on the default one.
        found = stepwise.attribute(question, assessment)
    trusted = (
        range(len(samples)) if reference is None else answers[reference].samples if trusts_reference else ()
    )
    chains = [
        {
            "source": samples[index].source,
            "complete": chain.complete,
            "steps": list(chain.steps),
            "confidences": found.steps[index],
            "suspect": None if index in trusted else found.suspects[index],
        }
        for index, chain in enumerate(assessment.chains)
    ]
    return {"graph": assessor.graph(samples).with_answers(answers).to_json(), "chains": chains}


class _VotedAnswers:
    """The answers that the samples gave, with which other replies can be compared."""

    def __init__(
        self, comparison: Comparison, samples: Sequence[Sample], answers: Sequence[Candidate]
    ) -> None:
        self._comparison = comparison
        self._samples = samples
        self._answers = answers

    def describe(self, sample: Sample, index: int | None = None) -> Json:
        """A reply, with the `place` of the answer that it agrees with. `index` is given for a sample."""
        reading = self._comparison.read(sample)
        voted = (place for place, each in enumerate(self._answers) if index in each.samples)
        return {
            "source": sample.source,
            "text": sample.text,
            "thinking": sample.reasoning,
            "tool_calls": [f"{name}({arguments})" for name, arguments in sample.tool_calls],
            "kind": reading and reading.kind,
            "failure": sample.failure and {"check": sample.failure.check, "why": sample.failure.feedback},
            "answer": reading.answer if reading and reading.kind == Kind.SHORT_ANSWER else None,
            "place": self._place_agreeing_with(reading) if index is None else next(voted, None),
        }

    def place_of_truth(self, truth: str) -> int | None:
        verdicts = (
            self._comparison.is_right(self._samples[each.samples[0]], truth) for each in self._answers
        )
        return next((place for place, is_right in enumerate(verdicts) if is_right), None)

    def differences(self, others: dict[str, Sample | None]) -> list[Json]:
        """How the leading answer differs from the next few, and from any of `others` that matches none."""
        if not (self._answers and (leading := self._reading_at(0))):
            return []
        rivals: dict[int | str, AnyReading | None] = {
            place: self._reading_at(place) for place in range(1, min(len(self._answers), _MOST_RIVALS + 1))
        }
        for name, sample in others.items():
            if sample and self._place_agreeing_with(reading := self._comparison.read(sample)) is None:
                rivals[name] = reading
        return [
            {
                "other": name,
                "field": self._comparison.difference(leading, rival),
                **difference(leading, rival),
            }
            for name, rival in rivals.items()
            if rival and not STRUCTURED.isdisjoint((leading.kind, rival.kind))
        ]

    def _reading_at(self, place: int) -> AnyReading | None:
        return self._comparison.read(self._samples[self._answers[place].samples[0]])

    def _place_agreeing_with(self, reading: AnyReading | None) -> int | None:
        for place in range(len(self._answers)):
            voted = reading and self._reading_at(place)
            if reading and voted and self._comparison.difference(voted, reading) is None:
                return place
        return None


def _build_assessor(text: Json, settings: ScoringSettings) -> Assessor:
    """An assessor that reads answers with the settings that the route had at the time."""
    stored = text.get("grading") or {}
    changes = {name: stored[name] for name in ("answer_pattern", "json_fields") if name in stored}
    changes |= {"scorer": "vote", "matcher": "lexical" if settings.matcher == "llm" else settings.matcher}
    return Assessor(RequestView(text.get("request") or text["question"]), settings.model_copy(update=changes))


def _served_reply(record: Json) -> Sample | None:
    text = record["text"]
    if text["reply"] is None:
        return None
    stored = text.get("grading") or {}
    calls = calls_in(stored.get("tool_calls") or ())
    # A reply with only tool calls is stored with their JSON as its text.
    content = "" if calls and text["reply"].startswith("[{") else text["reply"]
    return Sample(
        content, tool_calls=calls, usable=stored.get("is_whole", True), source=record["served_by"] or ""
    )


def _large_model_reply(record: Json) -> Sample | None:
    if unserved := record["text"].get("audit_reply") or record["text"].get("rejected_reply"):
        return _parse_sample(unserved)
    is_from_large = record["shadow"] or (record["action"] == Action.ESCALATE and not is_cheap(record))
    return _served_reply(record) if is_from_large and record["status"] == RequestStatus.OK else None


def _parse_sample(stored: Json) -> Sample:
    sample = Sample.stored(**stored)
    return sample if sample.steps is None else replace(sample, steps=tuple(sample.steps))


STRUCTURED = frozenset((Kind.SQL, Kind.CODE, Kind.JSON, Kind.FIELDS, Kind.TOOL_CALL))
_CONTEXT_LINES = 4
# A diff is limited to this many lines and words, since `SequenceMatcher` can take quadratic time or more.
_MOST_LINES, _MOST_WORDS = 1500, 500
_LEAST_LIKENESS = 0.4
_WORD = re.compile(r"\w+|\n|[^\S\n]+|.")
_CLAUSE = re.compile(
    r"""('[^']*'|"[^"]*")|\s+(?=(?:FROM|WHERE|HAVING|LIMIT|UNION|INTERSECT|EXCEPT|(?:GROUP|ORDER)\s+BY"""
    r"|(?:(?:LEFT|RIGHT|FULL|INNER|CROSS)\s+(?:OUTER\s+)?)?JOIN)\b)((?:\w+\s+){0,2}?JOIN\b)?",
    re.IGNORECASE,
)

Line = tuple[str, list[str]]
"""A sign (" ", "-", "+", or "…" for lines left out), and the text in alternately same and changed parts."""


def difference(a: AnyReading, b: AnyReading) -> Json:
    """The lines of the diff, and whether the replies were cut to fit."""
    old, new = _text_for_diff(a).splitlines(), _text_for_diff(b).splitlines()
    return {
        "lines": list(_diff_lines(old[:_MOST_LINES], new[:_MOST_LINES])),
        "is_cut": max(len(old), len(new)) > _MOST_LINES,
    }


def _text_for_diff(reading: AnyReading) -> str:
    """The reply's text with one field or SQL clause on each line."""
    text = reading.answer
    if reading.kind == Kind.TOOL_CALL and (calls := stated_calls(text)):
        return "\n".join(f"{name}({_indented_json(arguments)})" for name, arguments in calls)
    if reading.kind in (Kind.JSON, Kind.FIELDS):
        return _indented_json(text)
    if reading.kind == Kind.SQL and "\n" not in text:
        return _CLAUSE.sub(lambda found: found[1] or f"\n{found[2] or ''}", text)
    return text


def _indented_json(text: str) -> str:
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return text


def _diff_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    for change, a, a_end, b, b_end in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            yield from _diff_changed_lines(old[a:a_end], new[b:b_end])
            continue
        same: list[Line] = [(" ", [line]) for line in old[a:a_end]]
        if (hidden := len(same) - 2 * _CONTEXT_LINES) > _CONTEXT_LINES:
            same[_CONTEXT_LINES:-_CONTEXT_LINES] = [("…", [f"{hidden} lines are the same"])]
        yield from same


def _diff_changed_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    words = [_WORD.findall("\n".join(lines)) for lines in (old, new)]
    kept: list[set[int]] = [set(range(len(each))) for each in words]
    if max(map(len, words)) <= _MOST_WORDS:
        matcher = SequenceMatcher(None, words[0], words[1], autojunk=False)
        # Changed words are highlighted only in similar texts. In others, nearly every word would be.
        if matcher.ratio() >= _LEAST_LIKENESS:
            blocks = matcher.get_matching_blocks()
            kept = [{block[side] + step for block in blocks for step in range(block.size)} for side in (0, 1)]
    for sign, lines, side_words, same in zip("-+", (old, new), words, kept, strict=True):
        if lines:
            yield from ((sign, parts) for parts in _split_at_changes(side_words, same))


def _split_at_changes(words: Sequence[str], same: set[int]) -> Iterator[list[str]]:
    parts: list[list[str]] = [[]]
    for index, word in enumerate([*words, "\n"]):
        if word == "\n":
            yield ["".join(part) for part in parts]
            parts = [[]]
            continue
        if (index in same) != len(parts) % 2:
            parts.append([])
        parts[-1].append(word)
