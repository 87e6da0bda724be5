"""Scores the answers to one recorded request by every method, and with each setting varied.

The baselines are Deg and Ecc (Lin et al., 2023) and LUQ (Zhang et al., 2024), which give one reply's
confidence among the others, from 0 to 1. The centralities are those that the paper's appendix compares with
Katz, on the graph of Algorithm 1.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Candidate, Sample
from allroads.confidence.scoring import scorers
from allroads.confidence.scoring.graph import ReasoningGraph
from allroads.confidence.scoring.matchers import Judge, LexicalMatcher, MatcherName, encoders
from allroads.confidence.scoring.scorers import cenconf, shares
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.text.wrapping import split_thinking
from allroads.offline.recording.format import RecordedReply, RecordedRequest, SelfReport
from allroads.offline.recording.marking import Marking
from allroads.offline.report.measure import MarkedScore

SAMPLE_COUNTS = (2, 3, 5, 10, 20)
ALPHAS = (0.01, 0.1, 0.2, 0.5)
PATH_LENGTHS = (5, 12, 15, 20)


class ScoringMethods(NamedTuple):
    """The options of an experiment: the slow matchers to add, and the judge for the llm matcher."""

    matchers: Sequence[MatcherName] = ()
    comparison_settings: ScoringSettings = ScoringSettings()
    """The settings by which replies are compared."""
    judge: Judge | None = None


class RowScorer:
    """Scores one request under both protocols.

    Under "served", the leading answer is scored by all samples. Under "separate", which is the paper's, the
    first sample's answer is scored by the others.
    """

    def __init__(
        self,
        row: RecordedRequest,
        marking: Marking,
        methods: ScoringMethods,
        self_reports: Sequence[SelfReport],
    ) -> None:
        self._row = row
        self._marking = marking
        self._methods = methods
        self._self_reports = self_reports
        self._samples = row.samples()
        self._assessor = self._assessor_with("lexical")
        self._assessment = self._assessor.assess(self._samples)
        self._leader = self._assessment.leader

    @property
    def served(self) -> RecordedReply | None:
        """The sample that a proxy would serve: the first with the leading answer."""
        return self._row.small[self._leader.samples[0]] if self._leader else None

    def marks(self) -> Iterator[tuple[str, str, MarkedScore]]:
        """Yields each score with its table (a protocol or an ablation) and its row in that table."""
        graph = self._build_graph(self._samples, self._assessment.candidates)
        sample, answer = (self._leader.samples[0], 0) if self._leader else (0, None)
        served = self._scores_by_method(sample, self._samples, graph, answer)
        yield from (
            ("served", method, MarkedScore(self._is_right(self._leader), score)) for method, score in served
        )
        if len(self._samples) > 1:
            yield from (("separate", method, mark) for method, mark in self._separate_protocol_scores())
            yield from self._ablation_scores(graph)

    def _assessor_with(self, matcher: MatcherName) -> Assessor:
        settings = self._methods.comparison_settings.by_vote().model_copy(
            update={"scorer": "pathweight", "matcher": matcher}
        )
        return Assessor(self._row.asked, settings, self._methods.judge, comparison=self._marking.comparison)

    def _build_graph(self, samples: Sequence[Sample], answers: Sequence[Candidate]) -> ReasoningGraph:
        """The reasoning graph. If all samples agree no score depends on it, so it is left empty."""
        if len(answers) > 1:
            return self._assessor.graph(samples)
        return ReasoningGraph("", (), (), (), tuple(answers))

    def _is_right(self, answer: Candidate | None) -> bool:
        return answer is not None and self._marking.right_sample(answer.samples[0])

    def _separate_protocol_scores(self) -> Iterator[tuple[str, MarkedScore]]:
        others = self._samples[1:]
        own = next((answer for answer in self._assessment.candidates if 0 in answer.samples), None)
        graph = self._build_graph(others, self._assessor.assess(others, scorer="vote").candidates)
        # An answer that no other sample gives has confidence 0, as in the paper.
        matching = (i for i, rival in enumerate(graph.answers) if own and rival.samples[0] + 1 in own.samples)
        for method, score in self._scores_by_method(0, others, graph, next(matching, None)):
            yield method, MarkedScore(self._is_right(own), score)

    def _scores_by_method(
        self, sample: int, voters: Sequence[Sample], graph: ReasoningGraph, answer: int | None
    ) -> Iterator[tuple[str, float]]:
        """Each method's score for the reply `sample`, whose answer is `answer` in the `voters`' graph."""
        for name in ("vote", "cenconf", "pathconv", "pathweight"):
            yield name, _answer_confidence(graph, len(voters), answer, scorers.SCORERS[name])
        fused = () if answer is None else self._assessor.assess(voters, scorer="fused").candidates
        same = (c.confidence for c in fused if c.samples == graph.answers[answer or 0].samples)
        yield "fused", next(same, 0)
        has_answer = self._assessment.chains[sample].answer is not None
        for kind in self._self_reports:
            if (stated := getattr(self._row.small[sample], kind) if has_answer else 0) is not None:
                yield kind, stated
        if len(self._samples) > 1:
            yield from ((name, score * has_answer) for name, score in self._consistency_scores(sample))

    def _consistency_scores(self, sample: int) -> Iterator[tuple[str, float]]:
        for suffix, similarity in self._similarities.items():
            yield f"deg{suffix}", degree(similarity, sample)
            yield f"ecc{suffix}", eccentricity(similarity, sample)
        yield "luq", self._luq.by_words(sample)
        if "nli" in self._methods.matchers:
            yield "luq_nli", self._luq.by_entailment(sample)

    @cached_property
    def _luq(self) -> "Luq":
        chains = [chain.steps or (chain.answer or "",) for chain in self._assessment.chains]
        return Luq(chains, self._assessor.lexical)

    @cached_property
    def _similarities(self) -> dict[str, Any]:
        texts = [f"{s.reasoning}\n{split_thinking(s.text)[1]}".strip() for s in self._samples]
        by_model = {"_nli": entailment(texts)} if "nli" in self._methods.matchers else {}
        return {"": jaccard(texts), **by_model}

    def _ablation_scores(self, graph: ReasoningGraph) -> Iterator[tuple[str, str, MarkedScore]]:
        def scored_by(scorer: Callable[[ReasoningGraph], list[float]]) -> MarkedScore:
            answer = 0 if self._leader else None
            return MarkedScore(
                self._is_right(self._leader), _answer_confidence(graph, len(self._samples), answer, scorer)
            )

        def assessed_by(assessor: Assessor, samples: Sequence[Sample]) -> MarkedScore:
            assessment = assessor.assess(samples)
            return MarkedScore(self._is_right(assessment.leader), assessment.confidence)

        default = MarkedScore(self._is_right(self._leader), self._assessment.confidence)
        for count in SAMPLE_COUNTS:
            if count < len(self._samples):
                yield "samples", str(count), assessed_by(self._assessor, self._samples[:count])
        yield "samples", str(len(self._samples)), default
        for alpha in ALPHAS:
            yield "alpha", str(alpha), scored_by(partial(scorers.cenconf, alpha=alpha))
        for length, found in zip(PATH_LENGTHS, scorers.pathconv_by_length(graph, PATH_LENGTHS), strict=True):
            yield "path_length", str(length), scored_by(partial(_precomputed_shares, found))
        for name, centrality in CENTRALITIES.items():
            yield "centrality", name, scored_by(centrality)
        yield "matcher", "lexical", default
        for matcher in dict.fromkeys(("exact", *self._methods.matchers)):
            if matcher != "lexical":
                yield "matcher", matcher, assessed_by(self._assessor_with(matcher), self._samples)


def _precomputed_shares(found: list[float], _: ReasoningGraph) -> list[float]:
    return found


def _answer_confidence(
    graph: ReasoningGraph, drawn: int, answer: int | None, scorer: Callable[[ReasoningGraph], list[float]]
) -> float:
    if answer is None:
        return 0.0
    share = scorer(graph)[answer] if len(graph.answers) > 1 else 1.0
    return scorers.confidence_of(share, sum(len(each.samples) for each in graph.answers), drawn)


# Ecc keeps the eigenvectors whose eigenvalue is below this, which is the default of Lin et al.
_EIGENVALUE_LIMIT = 0.9


def jaccard(texts: Sequence[str]) -> Any:
    """The share of words that each two texts have in common."""
    words = [set(re.findall(r"\w+", text.lower())) for text in texts]
    similarity = np.eye(len(texts))
    for i, ours in enumerate(words):
        for j, theirs in enumerate(words[:i]):
            shared = len(ours & theirs)
            similarity[i, j] = similarity[j, i] = shared and shared / (len(ours) + len(theirs) - shared)
    return similarity


def entailment(texts: Sequence[str]) -> Any:
    """The mean probability that one text of each two entails the other."""
    one_way = np.reshape(encoders.entailment([(a, b) for a in texts for b in texts]), (len(texts), -1))
    similarity = (one_way + one_way.T) / 2
    np.fill_diagonal(similarity, 1)
    return similarity


def degree(similarity: Any, index: int) -> float:
    """Deg: the reply's mean similarity to all replies."""
    return float(similarity[index].mean())


def eccentricity(similarity: Any, index: int) -> float:
    """Ecc: one minus the reply's distance from the centre of the graph's spectral embedding."""
    scale = similarity.sum(axis=1) ** -0.5
    values, vectors = np.linalg.eigh(np.eye(len(similarity)) - similarity * np.outer(scale, scale))
    embedding = vectors[:, values < _EIGENVALUE_LIMIT]
    return max(0.0, 1 - float(np.linalg.norm(embedding[index] - embedding.mean(axis=0))))


class Luq:
    """LUQ: how well each step of a reply is supported by each other reply, on average."""

    def __init__(self, chains: Sequence[Sequence[str]], lexical: LexicalMatcher) -> None:
        self._chains = chains
        self._terms = [[lexical.read(step).terms for step in chain] for chain in chains]
        self._wholes: list[set[Hashable]] = [set().union(*steps) for steps in self._terms]

    def by_words(self, index: int) -> float:
        """A step's support is the share of its words and word pairs that the other reply has."""
        others = self._wholes[:index] + self._wholes[index + 1 :]
        return _mean(
            [len(step & other) / len(step) for step in self._terms[index] if step for other in others]
        )

    def by_entailment(self, index: int) -> float:
        others = [" ".join(chain) for i, chain in enumerate(self._chains) if i != index]
        return _mean(encoders.entailment([(other, step) for step in self._chains[index] for other in others]))


def _mean(support: Sequence[float]) -> float:
    return sum(support) / len(support) if support else 0.0


def _answer_nodes(graph: ReasoningGraph) -> list[str]:
    return [f"a{index}" for index in range(len(graph.answers))]


def closeness(graph: ReasoningGraph) -> list[float]:
    network = graph.to_networkx()
    return shares([nx.closeness_centrality(network, answer) for answer in _answer_nodes(graph)])


def pagerank(graph: ReasoningGraph) -> list[float]:
    ranks = nx.pagerank(graph.to_networkx(), tol=1e-9, max_iter=1000)
    return shares([ranks[answer] for answer in _answer_nodes(graph)])


def laplacian(graph: ReasoningGraph) -> list[float]:
    """The Laplacian energy that is lost with an answer, with the edges' directions ignored."""
    network, answers = graph.to_networkx().to_undirected(), _answer_nodes(graph)
    # Only nodes within two edges of an answer matter. The rest is cut, as networkx builds a dense matrix.
    near = network.subgraph(chain.from_iterable(islice(nx.bfs_layers(network, answers), 3))).copy()
    lost = nx.laplacian_centrality(near, nodelist=answers)
    return shares([lost[answer] for answer in answers])


CENTRALITIES: dict[str, Callable[[ReasoningGraph], list[float]]] = {
    "katz": cenconf,
    "closeness": closeness,
    "pagerank": pagerank,
    "laplacian": laplacian,
}
"""Each gives the share of every answer, in the order of `graph.answers`."""
