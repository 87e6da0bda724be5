"""Samples in, answers with confidence out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

from allroads.confidence.compare import AnyReading, Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment, Candidate, Chain, Kind, Sample, without_lone_prose
from allroads.confidence.scoring.fused.features import FeatureReader
from allroads.confidence.scoring.fused.weights import shipped_weights
from allroads.confidence.scoring.graph import ReasoningGraph
from allroads.confidence.scoring.matchers import Judge, LexicalMatcher, Match, build_matcher, encoders
from allroads.confidence.scoring.scorers import SCORERS, ScorerName, confidence_of, rounded, shares
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.text.steps import at_most, clip, split_steps
from allroads.confidence.text.words import content_words, words
from allroads.confidence.text.wrapping import split_thinking

_BARE_SLACK = 4
"""A reply this many characters longer than its answer, such as "(B).", still holds no reasoning."""
_COPY_CHARS = 200
"""Less free wording than this can be identical by chance, as a query or a tool call of any length can."""


def prepare(settings: ScoringSettings) -> None:
    """Load the matcher's models, so that a missing one is reported before the first request."""
    if settings.matcher in ("embedding", "nli"):
        encoders.embed(["ready"])
    if settings.matcher == "nli":
        encoders.entailment([("ready", "ready")])


class Assessor:
    """Scores the samples of one request. What it has read and matched is kept from wave to wave."""

    def __init__(
        self,
        asked: RequestView,
        settings: ScoringSettings,
        judge: Judge | None = None,
        *,
        keeps_lone_prose: bool = False,
        comparison: Comparison | None = None,
    ) -> None:
        """With `keeps_lapses`, prose that agrees with nothing is an answer too."""
        self.asked = asked
        self._keeps_lone_prose = keeps_lone_prose
        self.comparison = comparison or Comparison(asked, settings.answer_pattern, settings.json_fields)
        self.lexical = LexicalMatcher()
        self._question = asked.question
        self._settings = settings
        self._matcher = build_matcher(settings.matcher, self.lexical, self._question.text, judge)
        self._describer = FeatureReader(self._question.text, self.lexical)
        self._workings: dict[Sample, tuple[str, ...]] = {}
        self._wordings: dict[Hashable, str] = {}
        self._last_graph: tuple[object, ReasoningGraph] | None = None

    def assess(self, samples: Sequence[Sample], *, scorer: ScorerName | None = None) -> Assessment:
        """The distinct answers with their confidence, by the settings' scorer unless another is given."""
        unfinished = self.comparison.unfinished
        readings = [self.comparison.read(sample) for sample in samples]
        groups = self.comparison.groups(readings)
        support = cache(partial(self.comparison.support, readings, groups))
        kinds = [each.kind if each else None for each in readings]
        answers = _answers(readings, groups if self._keeps_lone_prose else without_lone_prose(groups, kinds))
        score = self._score_first_apart if answers and self._settings.pick == "first" else self._score
        scored = score(samples, answers, scorer or self._settings.scorer)
        candidates = self._ranked(scored, readings, support)
        said = {index: answer.answer for answer in answers for index in answer.samples}
        chains = tuple(
            Chain(partial(self._steps, sample), said.get(index), reading.kind if reading else None)
            for index, (sample, reading) in enumerate(zip(samples, readings, strict=True))
        )
        rivals = [reading for answer in candidates[:2] if (reading := readings[answer.samples[0]])]
        copied = _copied(samples, readings)
        return Assessment(
            chains,
            candidates,
            unfinished=self.comparison.unfinished > unfinished,
            measure_support=support,
            differs_in=(self.comparison.difference(*rivals) if rivals[1:] else None) or None,
            copied=copied,
            are_copies=bool(copied) and all(sample.source == copied[0] for sample in samples),
            unfit=tuple(index for index, each in enumerate(samples) if self.comparison.is_unfit(each)),
        )

    def graph(self, samples: Sequence[Sample]) -> ReasoningGraph:
        """The merged chains, with the answers as `assess` gives them."""
        ranked = self.assess(samples).candidates
        answers = sorted(
            (Candidate(each.answer, 0.0, each.samples) for each in ranked), key=lambda a: a.samples
        )
        return self._graph(samples, answers).with_answers(ranked)

    def wording(self, sample: Sample, answer: str) -> dict[str, float]:
        """What the fused scorer reads in one chain."""
        return self._describer.chain(self._working(sample), answer)

    def _working(self, sample: Sample) -> tuple[str, ...]:
        if (steps := self._workings.get(sample)) is None:
            steps = self._workings[sample] = _working(sample, self.comparison.read(sample))
        return steps

    def _steps(self, sample: Sample) -> tuple[str, ...]:
        """Its reasoning, and then its parts. Parts that are the same are given one wording."""
        reading = self.comparison.read(sample) if sample.steps is None else None
        parts = [self._wordings.setdefault(key, text) for key, text in reading.parts] if reading else ()
        return self._working(sample) + at_most([clip(part) for part in parts])

    def _graph(self, samples: Sequence[Sample], answers: Sequence[Candidate]) -> ReasoningGraph:
        # Reports score the same samples in several ways, one after the other.
        if self._last_graph is None or self._last_graph[0] != (samples, answers):
            answered = {index for answer in answers for index in answer.samples}
            steps = [self._steps(each) if index in answered else () for index, each in enumerate(samples)]
            working = [self._working(each) if index in answered else () for index, each in enumerate(samples)]
            # Where all agree there is nothing to weigh, and the graph shows the steps as they were written.
            ours = {index for index in answered if samples[index].steps is None and len(answers) > 1}
            sums = [
                working[i] for i in ours if (r := self.comparison.read(samples[i])) and r.kind != Kind.PROSE
            ]
            matches = _without_rival_conclusions(self._matcher.matches(working), working, answers)
            graph = ReasoningGraph.build(self._question.text, steps, matches, answers, self._idle(sums), ours)
            self._last_graph = (list(samples), answers), graph
        return self._last_graph[1]

    def _idle(self, chains: Sequence[Sequence[str]]) -> set[str]:
        """The steps that only repeat the question, or in a sum announce a plan, as wrong chains do too."""
        steps = map(self.lexical.read, {step for chain in chains for step in chain})
        plain = [step for step in steps if step.claim.numbers <= self._question.numbers]
        texts = {step.text for step in plain}
        if 2 * sum(not texts.issuperset(chain) for chain in chains) >= len(chains):
            return texts
        given = set(words(self._question.text))
        return {
            step.text for step in plain if len(own := {*content_words(step.words)}) <= 2 * len(own & given)
        }

    def _score(
        self, samples: Sequence[Sample], answers: Sequence[Candidate], scorer: ScorerName
    ) -> list[Candidate]:
        if scorer == "fused":
            graph = self._graph(samples, answers)
            described = self._describer.describe(graph, [self._working(sample) for sample in samples])
            chances = (self._settings.weights or shipped_weights()).chances(described)
            return [
                Candidate(answer.answer, rounded(chance), answer.samples, features)
                for answer, chance, features in zip(answers, chances, described, strict=True)
            ]
        votes = [len(answer.samples) for answer in answers]
        # Every path ends at a lone answer, so the graph has nothing to add: the paper's early exit.
        by_vote = scorer == "vote" or len(answers) < 2
        found = shares(votes) if by_vote else SCORERS[scorer](self._graph(samples, answers))
        return [
            replace(answer, confidence=confidence_of(share, sum(votes), len(samples)))
            for answer, share in zip(answers, found, strict=True)
        ]

    def _score_first_apart(
        self, samples: Sequence[Sample], answers: Sequence[Candidate], scorer: ScorerName
    ) -> list[Candidate]:
        """The paper's protocol: the first reply with an answer has no say in its own score."""
        first = answers[0].samples[0]
        theirs = [
            replace(answer, samples=tuple(i - (i > first) for i in answer.samples if i != first))
            for answer in answers
        ]
        others, given = [*samples[:first], *samples[first + 1 :]], [each for each in theirs if each.samples]
        # An answer that no other gives has 0 by every scorer, so no steps are matched to learn that.
        scored = iter(self._score(others, given, scorer if theirs[0].samples else "vote"))
        return [
            replace(next(scored), samples=answer.samples) if shared.samples else answer
            for answer, shared in zip(answers, theirs, strict=True)
        ]

    def _ranked(
        self,
        answers: Sequence[Candidate],
        readings: Sequence[AnyReading | None],
        support: Callable[[], Sequence[float]],
    ) -> tuple[Candidate, ...]:
        # Between long replies, the one that the others bear out best is the better one to serve.
        are_long = any((r := readings[each.samples[0]]) and r.kind != Kind.SHORT_ANSWER for each in answers)
        borne_out = support() if are_long else [0.0] * len(readings)

        def standing(answer: Candidate) -> tuple[float, ...]:
            if self._settings.pick != "vote":
                is_first = self._settings.pick == "first" and answer is answers[0]
                return is_first, answer.confidence, len(answer.samples)
            return len(answer.samples), borne_out[answer.samples[0]], answer.confidence

        return tuple(sorted(answers, key=standing, reverse=True))


def _answers(readings: Sequence[AnyReading | None], groups: Sequence[Sequence[int]]) -> list[Candidate]:
    """The distinct answers in order of first appearance, not yet scored."""
    members = ([reading for index in group if (reading := readings[index])] for group in groups)
    # The shortest spelling names the answer: "18" rather than "$18.00".
    named = [
        (min(own, key=lambda each: (each.kind == Kind.PROSE, len(each.answer))), tuple(group))
        for own, group in zip(members, groups, strict=True)
    ]
    counts = Counter(reading.answer for reading, _ in named)
    return [Candidate((counts[r.answer] > 1 and r.in_full) or r.answer, 0.0, group) for r, group in named]


def _working(sample: Sample, reading: AnyReading | None) -> tuple[str, ...]:
    """The steps of its reasoning. A reply that is only its answer has just its thinking to show."""
    if sample.steps is not None:
        return sample.steps
    thinking, visible = split_thinking(sample.text)
    shown = reading.working if reading else visible
    is_bare = (
        reading and reading.kind == Kind.SHORT_ANSWER and len(visible) <= len(reading.answer) + _BARE_SLACK
    )
    return split_steps("" if is_bare else shown, sample.reasoning or thinking)


def _copied(samples: Sequence[Sample], readings: Sequence[AnyReading | None]) -> tuple[str, ...]:
    wordings = defaultdict(list)
    for sample, reading in zip(samples, readings, strict=True):
        if reading and sample.source:
            wordings[sample.source].append((reading, sample.reasoning + split_thinking(sample.text)[0]))
    return tuple(
        source
        for source, (first, *others) in wordings.items()
        if others
        and len(first[0].working + first[1]) >= _COPY_CHARS
        and all(each == first for each in others)
    )


def _without_rival_conclusions(
    matches: list[Match], chains: Sequence[Sequence[str]], answers: Sequence[Candidate]
) -> list[Match]:
    """Last steps that state different answers never match, however alike the rest of their words."""
    stating = {}
    for index, answer in enumerate(answers):
        for steps in (chains[sample] for sample in answer.samples):
            if steps and answer.answer.casefold() in steps[-1].casefold():
                stating[steps[-1]] = index
    return [m for m in matches if m[1] not in stating or stating.get(m[2]) in (None, stating[m[1]])]
