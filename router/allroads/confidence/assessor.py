"""Turns the samples of one request into ranked answers with a confidence each.

`Assessor.assess` groups the samples that agree (compare/), scores each group (scoring/) and ranks them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from allroads.confidence.compare import AnyReading, Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import (
    AnonymousChain,
    Assessment,
    Candidate,
    Chain,
    GraphChain,
    Kind,
    Sample,
    without_lone_prose,
)
from allroads.confidence.scoring.anonymous import anonymise
from allroads.confidence.scoring.fused import FeatureReader, shipped_weights
from allroads.confidence.scoring.graph import ReasoningGraph, StepTests, build_graph
from allroads.confidence.scoring.matchers import Judge, LexicalMatcher, build_matcher, encoders
from allroads.confidence.scoring.scorers import (
    SCORERS,
    ScorerName,
    confidence_of,
    pathweight_is_the_vote,
    rounded,
    shares,
)
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.text.steps import clip, join_excess_steps, split_steps
from allroads.confidence.text.words import content_words, words
from allroads.confidence.text.wrapping import split_thinking

_BARE_SLACK = 4
"""A reply that is at most this much longer than its answer, such as "(B).", holds no reasoning."""
_COPY_CHARS = 200
"""Shorter texts can be identical by chance. Only free text counts, not a query or a tool call."""


def prepare(settings: ScoringSettings) -> None:
    """Load the matcher's models, so that a missing one is reported before the first request."""
    if settings.matcher in ("embedding", "nli"):
        encoders.embed(["ready"])
    if settings.matcher == "nli":
        encoders.entailment([("ready", "ready")])


class Assessor:
    """Scores the samples of one request.

    It caches what it reads, so a later wave costs only its new samples.
    """

    def __init__(
        self,
        asked: RequestView,
        settings: ScoringSettings,
        judge: Judge | None = None,
        *,
        keeps_lone_prose: bool = False,
        comparison: Comparison | None = None,
    ) -> None:
        """With `keeps_lone_prose`, a prose reply that agrees with no other still counts as an answer."""
        self.asked = asked
        self._keeps_lone_prose = keeps_lone_prose
        self.comparison = comparison or Comparison(asked, settings.answer_pattern, settings.json_fields)
        self.lexical = LexicalMatcher()
        self._question = asked.question
        self._settings = settings
        self._matcher = build_matcher(settings.matcher, self.lexical, self._question.text, judge)
        self._features = FeatureReader(self._question.text, self.lexical)
        self._workings: dict[Sample, tuple[str, ...]] = {}
        self._part_wordings: dict[Hashable, str] = {}
        self._part_ids: dict[Hashable, str] = {}
        self._last_graph: tuple[object, ReasoningGraph] | None = None

    def assess(self, samples: Sequence[Sample], *, scorer: ScorerName | None = None) -> Assessment:
        """Group, score and rank the samples. `scorer` replaces the one in the settings."""
        unfinished = self.comparison.unfinished
        readings = [self.comparison.read(sample) for sample in samples]
        groups = self.comparison.groups(readings)
        support = cache(partial(self.comparison.support, readings, groups))
        kinds = [each.kind if each else None for each in readings]
        answers = _unscored_candidates(
            readings, groups if self._keeps_lone_prose else without_lone_prose(groups, kinds)
        )
        score = self._score_without_first if answers and self._settings.pick == "first" else self._score
        scored = score(samples, answers, scorer or self._settings.scorer)
        candidates = self._rank_answers(scored, readings, support)
        answer_of = {index: answer.answer for answer in answers for index in answer.samples}
        chains = tuple(
            Chain(partial(self._all_steps, sample), answer_of.get(index), reading.kind if reading else None)
            for index, (sample, reading) in enumerate(zip(samples, readings, strict=True))
        )
        rivals = [reading for answer in candidates[:2] if (reading := readings[answer.samples[0]])]
        copied = _copying_models(samples, readings)
        return Assessment(
            chains,
            candidates,
            unfinished=self.comparison.unfinished > unfinished,
            measure_support=support,
            differs_in=(self.comparison.difference(*rivals) if rivals[1:] else None) or None,
            copied=copied,
            are_copies=bool(copied) and all(sample.source == copied[0] for sample in samples),
            unfit=tuple(index for index, each in enumerate(samples) if self.comparison.is_unfit(each)),
            failed_a_check=any(sample.failure for sample in samples),
            agreeing_runs=sum(_was_run(readings[i]) for each in candidates[:1] for i in each.samples),
        )

    def graph(self, samples: Sequence[Sample]) -> ReasoningGraph:
        """The reasoning graph of the samples, with the answers ranked and scored as by `assess`."""
        ranked = self.assess(samples).candidates
        answers = sorted(
            (Candidate(each.answer, 0.0, each.samples) for each in ranked), key=lambda a: a.samples
        )
        return self._cached_graph(samples, answers).with_answers(ranked)

    def anonymous_chains(
        self, samples: Sequence[Sample], answered: Iterable[int]
    ) -> list[AnonymousChain | None]:
        """For each sample, its chain without text, or None if its index is not among `answered`."""
        chains = {}
        for index in sorted(answered, key=lambda index: repr(samples[index])):
            reading = self.comparison.read(samples[index])
            assert reading
            chain = self._graph_chain(samples[index], reading, reading.answer)
            if chain.parts:
                # Identify each part by its key, since its wording depends on which sample arrived first.
                keys = (self._part_ids.setdefault(key, str(len(self._part_ids))) for key, _ in reading.parts)
                chain = replace(chain, parts=join_excess_steps(list(keys)))
            chains[index] = chain
        found = anonymise(chains, self.lexical, self._step_tests())
        return [found.get(index) for index in range(len(samples))]

    def wording(self, sample: Sample, answer: str) -> dict[str, float]:
        """The fused scorer's features of one chain, such as doubt and repetition."""
        return self._features.chain_features(self._working_steps(sample), answer)

    def _working_steps(self, sample: Sample) -> tuple[str, ...]:
        if (steps := self._workings.get(sample)) is None:
            steps = self._workings[sample] = _split_working(sample, self.comparison.read(sample))
        return steps

    def _all_steps(self, sample: Sample) -> tuple[str, ...]:
        return self._working_steps(sample) + self._structured_parts(sample)

    def _structured_parts(self, sample: Sample) -> tuple[str, ...]:
        """The parts of a structured answer. Equal parts get one wording, so that the graph merges them."""
        reading = self.comparison.read(sample) if sample.steps is None else None
        if not (reading and reading.parts):
            return ()
        worded = [clip(self._part_wordings.setdefault(key, text)) for key, text in reading.parts]
        return join_excess_steps(worded)

    def _graph_chain(self, sample: Sample, reading: AnyReading, answer: str) -> GraphChain:
        working = self._working_steps(sample)
        return GraphChain(
            working,
            self._structured_parts(sample) if reading.parts else (),
            is_given=sample.steps is not None,
            is_prose=reading.kind == Kind.PROSE,
            states_answer=bool(working) and answer.casefold() in working[-1].casefold(),
        )

    def _cached_graph(self, samples: Sequence[Sample], answers: Sequence[Candidate]) -> ReasoningGraph:
        # The last graph is kept because reports score the same samples in several ways, one after another.
        if self._last_graph is None or self._last_graph[0] != (samples, answers):
            named = {index: answer.answer for answer in answers for index in answer.samples}
            chains = [
                self._graph_chain(sample, reading, named[index])
                if index in named and (reading := self.comparison.read(sample))
                else GraphChain()
                for index, sample in enumerate(samples)
            ]
            matches = self._matcher.matches([chain.working for chain in chains])
            graph = build_graph(self._question.text, chains, matches, answers, self._step_tests())
            self._last_graph = (list(samples), answers), graph
        return self._last_graph[1]

    def _step_tests(self) -> StepTests:
        read, question = self.lexical.read, self._question
        question_words = cache(lambda: set(words(question.text)))

        def repeats_question(step: str) -> bool:
            own = set(content_words(read(step).words))
            return len(own) <= 2 * len(own & question_words())

        return StepTests(lambda step: read(step).facts.numbers <= question.numbers, repeats_question)

    def _score(
        self, samples: Sequence[Sample], answers: Sequence[Candidate], scorer: ScorerName
    ) -> list[Candidate]:
        if scorer == "fused":
            graph = self._cached_graph(samples, answers)
            described = self._features.answer_features(
                graph, [self._working_steps(sample) for sample in samples]
            )
            chances = (self._settings.weights or shipped_weights()).chances(described)
            return [
                Candidate(answer.answer, rounded(chance), answer.samples, features)
                for answer, chance, features in zip(answers, chances, described, strict=True)
            ]
        votes = [len(answer.samples) for answer in answers]
        # Skip the graph where the score must equal the vote, as with one answer (the paper's early exit).
        by_vote = scorer == "vote" or len(answers) < 2
        if scorer == "pathweight":
            by_vote = pathweight_is_the_vote([answer.samples for answer in answers])
        found = shares(votes) if by_vote else SCORERS[scorer](self._cached_graph(samples, answers))
        return [
            replace(answer, confidence=confidence_of(share, sum(votes), len(samples)))
            for answer, share in zip(answers, found, strict=True)
        ]

    def _score_without_first(
        self, samples: Sequence[Sample], answers: Sequence[Candidate], scorer: ScorerName
    ) -> list[Candidate]:
        """Score as the paper does: the first reply with an answer is left out of its own score."""
        first = answers[0].samples[0]
        theirs = [
            replace(answer, samples=tuple(i - (i > first) for i in answer.samples if i != first))
            for answer in answers
        ]
        others, given = [*samples[:first], *samples[first + 1 :]], [each for each in theirs if each.samples]
        # If no other sample gives the first reply's answer, any scorer gives it 0, so use the cheap vote.
        scored = iter(self._score(others, given, scorer if theirs[0].samples else "vote"))
        return [
            replace(next(scored), samples=answer.samples) if shared.samples else answer
            for answer, shared in zip(answers, theirs, strict=True)
        ]

    def _rank_answers(
        self,
        answers: Sequence[Candidate],
        readings: Sequence[AnyReading | None],
        support: Callable[[], Sequence[float]],
    ) -> tuple[Candidate, ...]:
        # Support from the other replies breaks ties in the vote. It is skipped if all answers are short.
        are_long = any((r := readings[each.samples[0]]) and r.kind != Kind.SHORT_ANSWER for each in answers)
        supports = support() if are_long else [0.0] * len(readings)

        def sort_key(answer: Candidate) -> tuple[float, ...]:
            if self._settings.pick != "vote":
                is_first = self._settings.pick == "first" and answer is answers[0]
                return is_first, answer.confidence, len(answer.samples)
            return len(answer.samples), supports[answer.samples[0]], answer.confidence

        return tuple(sorted(answers, key=sort_key, reverse=True))


def _was_run(reading: AnyReading | None) -> bool:
    """Whether a reply is a program or a query whose behaviour is known."""
    return bool(reading and reading.fingerprints and reading.kind in (Kind.CODE, Kind.SQL))


def _unscored_candidates(
    readings: Sequence[AnyReading | None], groups: Sequence[Sequence[int]]
) -> list[Candidate]:
    """The distinct answers in order of first appearance, not yet scored."""
    members = ([reading for index in group if (reading := readings[index])] for group in groups)
    # The shortest spelling names the answer: "18" rather than "$18.00".
    named = [
        (min(own, key=lambda each: (each.kind == Kind.PROSE, len(each.answer))), tuple(group))
        for own, group in zip(members, groups, strict=True)
    ]
    counts = Counter(reading.answer for reading, _ in named)
    return [Candidate((counts[r.answer] > 1 and r.in_full) or r.answer, 0.0, group) for r, group in named]


def _split_working(sample: Sample, reading: AnyReading | None) -> tuple[str, ...]:
    """The steps of a sample's reasoning. If the reply is only an answer, they come from its thinking."""
    if sample.steps is not None:
        return sample.steps
    thinking, visible = split_thinking(sample.text)
    shown = reading.working if reading else visible
    is_bare = (
        reading and reading.kind == Kind.SHORT_ANSWER and len(visible) <= len(reading.answer) + _BARE_SLACK
    )
    return split_steps("" if is_bare else shown, sample.reasoning or thinking)


def _copying_models(samples: Sequence[Sample], readings: Sequence[AnyReading | None]) -> tuple[str, ...]:
    """The models whose samples are all the same long text."""
    replies = defaultdict(list)
    for sample, reading in zip(samples, readings, strict=True):
        if reading and sample.source:
            replies[sample.source].append((sample, reading))

    def thinking(sample: Sample) -> str:
        return sample.reasoning + split_thinking(sample.text)[0]

    return tuple(
        source
        for source, ((first, read), *others) in replies.items()
        if others
        and all(reading == read and thinking(sample) == thinking(first) for sample, reading in others)
        and len(read.working + thinking(first)) >= _COPY_CHARS
    )
