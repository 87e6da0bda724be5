"""Playing a policy against scripted answers."""

from dataclasses import dataclass, replace

from allroads.confidence.samples import Assessment, Candidate, Chain, Kind
from allroads.policy import build_policy
from allroads.policy.protocol import Draw, PolicyInput, Verdict
from allroads.policy.settings import PolicySettings
from allroads.policy.signals.base import SampleCall
from allroads.state import Store
from allroads.usage import Usage

NO_ANSWER = "-"


def by_vote(answers, confidence=None):
    """One letter a sample."""
    groups = {
        answer: tuple(index for index, other in enumerate(answers) if other == answer)
        for answer in answers
        if answer != NO_ANSWER
    }
    ranked = sorted(groups, key=lambda answer: -len(groups[answer]))
    candidates = [Candidate(a, confidence or len(groups[a]) / len(answers), groups[a]) for a in ranked]
    chains = [
        Chain((), None if a == NO_ANSWER else a, None if a == NO_ANSWER else Kind.SHORT_ANSWER)
        for a in answers
    ]
    return Assessment(tuple(chains), tuple(candidates))


def seen_after(answers, sources, prompt=50, reply=50, step=0):
    replies = tuple(SampleCall(source, Usage(prompt, reply)) for source in sources)
    return PolicyInput(by_vote(answers), replies, prompt, step=step)


@dataclass
class Played:
    verdict: Verdict
    waves: list

    @property
    def action(self):
        return self.verdict.action

    @property
    def sources(self):
        return [source for wave in self.waves for source in wave]


class Route:
    def __init__(self, settings, pool=("small",), history=None):
        self.policy = build_policy(PolicySettings.model_validate(settings), pool)
        self.history = history or Store().history("route")

    def ask(self, answers, confidence=None, prompt=50, reply=50, large=100):
        """The samples give these answers in turn."""
        seen, waves = seen_after("", (), prompt), []
        move = self.policy.next(seen, self.history)
        while isinstance(move, Draw):
            waves.append(move.sources)
            sources = (*seen.sources, *move.sources)
            assert len(sources) <= len(answers), "drew more than was scripted"
            assessment = by_vote(answers[: len(sources)], confidence)
            seen = replace(seen_after("", sources, prompt, reply), assessment=assessment, step=move.step)
            move = self.policy.next(seen, self.history)
        self.policy.learn(seen, move, self.history)
        if move.action == "escalate":
            self.policy.report_large_usage(seen, Usage(prompt, large - prompt), self.history)
        return Played(move, waves)
