"""Samples in, answers with confidence out."""

from collections.abc import Sequence
from functools import partial

from allroads.confidence.answers import AnswerReader
from allroads.confidence.cancellation import stop_if_abandoned
from allroads.confidence.consensus import rank_replies
from allroads.confidence.fused.features import Describer
from allroads.confidence.fused.weights import shipped_weights
from allroads.confidence.graph import Graph
from allroads.confidence.matchers import Judge, LexicalMatcher, Match, build_matcher, encoders
from allroads.confidence.replies import is_looping, json_fields, split_thinking
from allroads.confidence.samples import Assessment, Candidate, Chain, Sample
from allroads.confidence.scorers import SCORERS, confidence_of, settled, shares
from allroads.confidence.settings import ScorerName, ScoringSettings
from allroads.confidence.steps import split_steps

_BARE_SLACK = 4
"""A reply this many characters longer than its answer, such as "(B).", still holds no reasoning."""


def prepare(settings: ScoringSettings) -> None:
    """Load the matcher's models, so that a missing one is reported before the first request."""
    if settings.matcher in ("embedding", "nli"):
        encoders.embed(["ready"])
    if settings.matcher == "nli":
        encoders.entailment([("ready", "ready")])


class Assessor:
    """Scores the samples of one request. What it has read and matched is kept from wave to wave."""

    def __init__(self, question: str, settings: ScoringSettings, judge: Judge | None = None) -> None:
        self.reader = AnswerReader(question, settings.answer_pattern)
        self.lexical = LexicalMatcher()
        self._question = question
        self._settings = settings
        self._matcher = build_matcher(settings.matcher, self.lexical, question, judge)
        self._describer = Describer(question, self.lexical)
        self._chains: dict[Sample, Chain] = {}
        self._last_graph: tuple[object, Graph] | None = None

    def assess(self, samples: Sequence[Sample], *, scorer: ScorerName | None = None) -> Assessment:
        """The distinct answers with their confidence, by the settings' scorer unless another is given."""
        chains, unfinished = tuple(map(self._chain, samples)), self.reader.unfinished
        candidates = self._score(chains, self._answers(samples, chains), scorer or self._settings.scorer)
        return Assessment(chains, candidates, self.reader.unfinished > unfinished)

    def graph(self, samples: Sequence[Sample]) -> Graph:
        """The merged chains, with the answers as `assess` gives them."""
        chains = tuple(map(self._chain, samples))
        answers = self._answers(samples, chains)
        return self._graph(chains, answers).with_answers(self._score(chains, answers, self._settings.scorer))

    def consensus(self, samples: Sequence[Sample]) -> Assessment:
        """For an open-ended request: every complete reply is a candidate, and its text is its answer."""
        chains = tuple(map(self._chain, samples))
        replies = {
            index: split_thinking(sample.text)[1] or "\n".join(chains[index].steps)
            for index, sample in enumerate(samples)
            if chains[index].complete
        }
        return Assessment(chains, rank_replies(replies, len(samples)))

    def _chain(self, sample: Sample) -> Chain:
        if (chain := self._chains.get(sample)) is None:
            stop_if_abandoned()
            chain = self._chains[sample] = self._read(sample)
        return chain

    def _read(self, sample: Sample) -> Chain:
        visible = split_thinking(sample.text)[1] or "\n".join(sample.steps or ())
        given = (sample.answer or "").strip()
        answer, complete = None, sample.usable
        if complete and (sample.canonical or given):
            answer = sample.canonical or self.reader.tidy(given) or given
        elif complete := complete and bool(visible) and not is_looping(visible):
            answer = self.reader.find(visible)
        return Chain(partial(_steps, sample, answer), answer, complete)

    def _answers(self, samples: Sequence[Sample], chains: Sequence[Chain]) -> list[Candidate]:
        """The distinct answers in order of first appearance, not yet scored."""
        literal: dict[str, list[int]] = {}
        by_meaning = [chain.answer for chain in chains]
        for index, sample in enumerate(samples):
            if sample.canonical and sample.usable:
                literal.setdefault(sample.canonical, []).append(index)
                by_meaning[index] = None
        groups = sorted([*self.reader.group(by_meaning), *literal.values()])
        # The shortest spelling names the answer: "18" rather than "$18.00".
        return [Candidate(min((chains[i].answer or "" for i in g), key=len), 0.0, tuple(g)) for g in groups]

    def _graph(self, chains: Sequence[Chain], answers: Sequence[Candidate]) -> Graph:
        # Reports score the same samples in several ways, one after the other.
        if self._last_graph is None or self._last_graph[0] != (chains, answers):
            steps = [() if chain.answer is None else chain.steps for chain in chains]
            matches = _without_rival_conclusions(self._matcher.matches(steps), chains, answers)
            self._last_graph = (chains, answers), Graph.build(self._question, steps, matches, answers)
        return self._last_graph[1]

    def _score(
        self, chains: Sequence[Chain], answers: Sequence[Candidate], scorer: ScorerName
    ) -> tuple[Candidate, ...]:
        if scorer == "fused":
            scored = self._fuse(self._graph(chains, answers))
        else:
            votes = [len(answer.samples) for answer in answers]
            # Every path ends at a lone answer, so the graph has nothing to add: the paper's early exit.
            by_vote = scorer == "vote" or len(answers) < 2
            found = shares(votes) if by_vote else SCORERS[scorer](self._graph(chains, answers))
            scored = [
                Candidate(answer.answer, confidence_of(share, sum(votes), len(chains)), answer.samples)
                for answer, share in zip(answers, found, strict=True)
            ]
        if self._settings.pick == "vote":
            return tuple(sorted(scored, key=lambda answer: (-len(answer.samples), -answer.confidence)))
        return tuple(sorted(scored, key=lambda answer: (-answer.confidence, -len(answer.samples))))

    def _fuse(self, graph: Graph) -> list[Candidate]:
        described = self._describer.describe(graph)
        chances = (self._settings.weights or shipped_weights()).chances(described)
        return [
            Candidate(answer.answer, settled(chance), answer.samples, features)
            for answer, chance, features in zip(graph.answers, chances, described, strict=True)
        ]


def _steps(sample: Sample, answer: str | None) -> tuple[str, ...]:
    if sample.steps is not None:
        return sample.steps
    thinking, visible = split_thinking(sample.text)
    # A reply that is its answer and nothing more, a label or a JSON object, has only its thinking to show.
    if sample.canonical:
        is_bare = visible.startswith(("{", "[", "```")) and "reasoning" not in json_fields(visible)
    else:
        is_bare = answer is not None and len(visible) <= len(answer) + _BARE_SLACK
    return (
        split_steps("", sample.reasoning or thinking)
        if is_bare
        else split_steps(sample.text, sample.reasoning)
    )


def _without_rival_conclusions(
    matches: list[Match], chains: Sequence[Chain], answers: Sequence[Candidate]
) -> list[Match]:
    """Last steps that state different answers never match, however alike the rest of their words."""
    stating = {}
    for index, answer in enumerate(answers):
        for chain in (chains[sample] for sample in answer.samples):
            if chain.steps and (chain.answer or "").casefold() in chain.steps[-1].casefold():
                stating[chain.steps[-1]] = index
    return [m for m in matches if m[1] not in stating or stating.get(m[2]) in (None, stating[m[1]])]
