"""Samples in, answers with confidence out."""

from collections.abc import Sequence

from allroads.confidence.answers import AnswerReader
from allroads.confidence.graph import Graph
from allroads.confidence.matchers import Judge, build_matcher
from allroads.confidence.replies import is_looping, json_fields, split_thinking
from allroads.confidence.samples import Assessment, Candidate, Chain, Sample
from allroads.confidence.scorers import SCORERS
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.steps import split_steps


def prepare(settings: ScoringSettings) -> None:
    """Load whatever the settings need, so that a missing model is reported before the first request."""
    build_matcher(settings.matcher, "", lambda prompts: prompts)


class Assessor:
    """Scores the samples of one request, and keeps its work from wave to wave."""

    def __init__(self, question: str, settings: ScoringSettings, judge: Judge | None = None) -> None:
        self.reader = AnswerReader(question, settings.answer_pattern)
        self._question = question
        self._settings = settings
        self._matcher = build_matcher(settings.matcher, question, judge)
        self._chains: dict[Sample, Chain] = {}

    def assess(self, samples: Sequence[Sample], *, patient: bool = True) -> Assessment:
        return Assessment(tuple(map(self._chain, samples)), self.graph(samples).answers)

    def consensus(self, samples: Sequence[Sample]) -> Assessment:
        chains = tuple(map(self._chain, samples))
        words = {i: set(samples[i].text.lower().split()) for i, chain in enumerate(chains) if chain.complete}
        found = [
            Candidate(
                samples[i].text,
                sum(len(a & b) / (len(a | b) or 1) for b in words.values()) / len(samples),
                (i,),
            )
            for i, a in words.items()
        ]
        return Assessment(chains, tuple(sorted(found, key=lambda candidate: -candidate.confidence)))

    def graph(self, samples: Sequence[Sample]) -> Graph:
        chains = [self._chain(sample) for sample in samples]
        groups = self.reader.group(
            [None if s.canonical else c.answer for s, c in zip(samples, chains, strict=True)]
        )
        literal: dict[str, list[int]] = {}
        for index, sample in enumerate(samples):
            if sample.canonical and sample.usable:
                literal.setdefault(sample.canonical, []).append(index)
        answers = [Candidate(chains[g[0]].answer or "", 0, tuple(g)) for g in [*groups, *literal.values()]]
        steps = [() if chain.answer is None else chain.steps for chain in chains]
        graph = Graph.build(self._question, steps, self._matcher.matches(steps), answers)
        answered = sum(len(answer.samples) for answer in answers)
        scored = [
            Candidate(answer.answer, share * answered / len(samples), answer.samples)
            for answer, share in zip(answers, SCORERS[self._settings.scorer](graph), strict=True)
        ]
        by_vote = self._settings.pick == "vote"
        return graph.with_answers(sorted(scored, key=lambda c: (-len(c.samples) * by_vote, -c.confidence)))

    def _chain(self, sample: Sample) -> Chain:
        if sample not in self._chains:
            thinking, visible = split_thinking(sample.text)
            steps = sample.steps
            if steps is None:
                steps = split_steps(json_fields(visible).get("reasoning") or visible or thinking)
            complete = sample.usable and bool(visible or steps or sample.answer or sample.canonical)
            complete = complete and not is_looping(visible)
            answer = sample.canonical or (
                self.reader.tidy(sample.answer)
                if sample.answer
                else self.reader.find(visible or "\n".join(sample.steps or ()))
            )
            self._chains[sample] = Chain(steps, answer if complete else None, complete)
        return self._chains[sample]
