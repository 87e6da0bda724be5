"""A recorded question, graded once, from which any choice of its samples can be seen as a policy sees it."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment, Candidate, Chain, Sample, without_lapses
from allroads.policy.protocol import Drawn, Seen
from allroads.policy.settings import PolicySettings
from allroads.policy.tuned.settings import Typical
from allroads.recording.format import FeedbackKind, Reply, Row
from allroads.recording.marking import Marking
from allroads.usage import Usage
from allroads.wire import estimate_tokens

_NO_CHAIN = Chain((), None, None)

Sources = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Attempt:
    """A recorded call of the large model, or a recorded reflection."""

    right: bool
    tokens: int


@dataclass(frozen=True, slots=True)
class GradedCase:
    row: Row
    assessment: Assessment
    """Of all the samples. Its first answer is the one that the reflections were made on."""
    right: tuple[bool, ...]
    """For each of those answers, and last for prose that is no answer among them."""
    usage: tuple[tuple[int, int], ...]
    large: Attempt
    reflections: dict[FeedbackKind, Attempt]
    turns: dict[str, tuple[int, ...]]
    """Each model's samples, in the order in which they are drawn."""
    checks_open_ended: bool

    def shuffled(self, rng: random.Random) -> "GradedCase":
        """The same samples could have come in any order."""
        return replace(
            self, turns={name: tuple(rng.sample(own, len(own))) for name, own in self.turns.items()}
        )

    def seen(self, sources: Sources, assessor: Assessor | None = None) -> Seen:
        """The request after asking these models. With no assessor, it is scored by vote at little cost."""
        picks = self._picks(sources)
        assessment = assessor.assess(self.samples(sources)) if assessor else self._by_vote(picks)
        if assessment.open_ended and not self.checks_open_ended:
            # The policy is never shown these, and must learn nothing from them.
            assessment = replace(assessment, candidates=())
        usage = [(0, 0) if pick is None else self.usage[pick] for pick in picks]
        prompt = next((asked for asked, _ in usage if asked), 0) or estimate_tokens(self.row.question)
        return Seen(
            assessment, tuple(Drawn(s, Usage(*u)) for s, u in zip(sources, usage, strict=True)), prompt
        )

    def samples(self, sources: Sources) -> list[Sample]:
        return [
            Sample(usable=False) if i is None else self.row.small[i].sample() for i in self._picks(sources)
        ]

    def places(self, sources: Sources, candidates: Sequence[Candidate]) -> list[int]:
        """Where each of a request's answers stands among the answers of all the samples."""
        picks, answers = self._picks(sources), self.assessment.candidates
        return [
            next(
                (p for p, answer in enumerate(answers) if picks[each.samples[0]] in answer.samples),
                len(answers),
            )
            for each in candidates
        ]

    def sample_tokens(self, sources: Sources) -> int:
        return sum(sum(self.usage[pick]) for pick in self._picks(sources) if pick is not None)

    def _picks(self, sources: Sources) -> list[int | None]:
        """The recorded sample for each call. A call for which none is left fails, as in a replay."""
        waiting = {source: iter(self.turns.get(source, ())) for source in sources}
        return [next(waiting[source], None) for source in sources]

    def _by_vote(self, picks: list[int | None]) -> Assessment:
        chains = tuple(_NO_CHAIN if pick is None else self.assessment.chains[pick] for pick in picks)
        groups: dict[object, list[int]] = {}
        for turn, (pick, chain) in enumerate(zip(picks, chains, strict=True)):
            if chain.complete:
                answer = next((each for each in self.assessment.candidates if pick in each.samples), pick)
                groups.setdefault(answer, []).append(turn)
        candidates = [
            Candidate(chains[group[0]].answer or "", len(group) / len(picks), tuple(group))
            for group in without_lapses(groups.values(), [chain.kind for chain in chains])
        ]
        candidates.sort(key=lambda candidate: (-candidate.confidence, candidate.samples))
        support = tuple(0 if pick is None else self.assessment.support[pick] for pick in picks)
        return Assessment(chains, tuple(candidates), support=support)


def read_case(row: Row, settings: PolicySettings) -> GradedCase | None:
    """None for a question with nothing to grade by."""
    marking = Marking(row, settings)
    if not marking.can_grade:
        return None

    def attempt(reply: Reply) -> Attempt:
        return Attempt(marking.right(reply), row.tokens(reply))

    assessment = Assessor(row.asked, settings.by_vote()).assess(row.samples())
    turns: dict[str, tuple[int, ...]] = {}
    for index, reply in enumerate(row.small):
        turns[reply.model] = (*turns.get(reply.model, ()), index)
    return GradedCase(
        row,
        # Without the steps, which would be most of the memory that a large recording takes.
        replace(assessment, chains=tuple(Chain((), chain.answer, chain.kind) for chain in assessment.chains)),
        right=(*(marking.right_sample(candidate.samples[0]) for candidate in assessment.candidates), False),
        usage=tuple(row.usage(reply)[:2] for reply in row.small),
        large=attempt(row.large[0]),
        reflections={feedback: attempt(reply) for feedback, reply in row.reflections.items()},
        turns=turns,
        checks_open_ended=settings.open_ended == "check",
    )


def supply(cases: Sequence[GradedCase]) -> Counter[str]:
    """How many samples of each model most questions have. A plan may ask for no more."""
    models = dict.fromkeys(model for case in cases for model in case.turns)
    return +Counter({model: median_low(len(case.turns.get(model, ())) for case in cases) for model in models})


def typical_sizes(cases: Sequence[GradedCase]) -> Typical:
    def mean(tokens: list[int]) -> float:
        return max(1.0, round(fmean(tokens), 1))

    return Typical(
        prompt=mean([case.usage[0][0] for case in cases]),
        replies={
            model: mean([case.usage[index][1] for case in cases for index in case.turns.get(model, ())])
            for model in supply(cases)
        },
        large_call=mean([case.large.tokens for case in cases]),
    )
