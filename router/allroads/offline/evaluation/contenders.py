"""The policies that `eval` replays, each with what the recording cannot give it replaced."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from allroads.config.routes import DEFAULT_POLICY
from allroads.errors import InputError
from allroads.offline.recording.format import pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.engine import check_replayable
from allroads.offline.replay.live_judge import LiveJudge
from allroads.offline.report.model import Replacement
from allroads.policy.loading import load_policy, ready_made
from allroads.policy.settings import PolicySettings, SampleRange

_DEFAULTS = PolicySettings()


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    settings: PolicySettings
    """As they are replayed."""
    judge: LiveJudge | None
    replaced: list[Replacement]

    @property
    def draws_and_scores_as_served(self) -> bool:
        """One can serve with the recorded prompt and temperature, but not without its judge or samples."""
        return not any(each.key in ("matcher", "samples") for each in self.replaced)

    @property
    def ranks(self) -> bool:
        rules = self.settings.escalate, self.settings.reflect
        return any(rule and rule.lowest_percent for rule in rules)


def shipped() -> dict[str, PolicySettings]:
    """The ready-made policies: the default first, and the paper's last."""
    paths = ready_made()
    names = sorted(paths, key=lambda name: (name != DEFAULT_POLICY, name.startswith("paper-")))
    return {name: load_policy(str(paths[name]), Path()) for name in names}


def by_default(own: PolicySettings | None) -> dict[str, PolicySettings]:
    """The route's own policy, if there is one, and then the ready-made ones."""
    known = shipped()
    name = next((name for name, settings in known.items() if settings == own), "Route's policy")
    return ({name: own} if own else {}) | known


def asks_for_judge(policy: PolicySettings) -> bool:
    """A judge's calls are paid for, which nobody agrees to by naming a ready-made policy."""
    return policy.matcher == "llm" and policy not in shipped().values()


def line_up(
    policies: Mapping[str, PolicySettings],
    lineup: PricedRecording,
    judges: Mapping[str, LiveJudge | None],
    *,
    are_named: bool,
) -> tuple[list[Contender], list[str]]:
    """With a note for each that cannot be replayed. Where the user named it, that is an error."""
    contenders, notes = [], []
    for name, policy in policies.items():
        contender = _fitted(name, policy, lineup, judges.get(name))
        try:
            check_replayable(lineup, name, contender.settings, contender.judge)
        except InputError as misfit:
            if are_named:
                raise
            notes.append(f"Left out: {misfit}")
        else:
            contenders.append(contender)
    return contenders, notes


def _fitted(name: str, policy: PolicySettings, lineup: PricedRecording, judge: LiveJudge | None) -> Contender:
    changes: dict[str, object] = {}
    replaced = list(_as_recorded(policy, lineup))
    if any(each.key == "prompt" for each in replaced):
        # The replies are read and priced as they stand, with no instruction that they never had.
        changes["prompt"] = "as_is"
    if policy.matcher == "llm" and judge is None:
        changes["matcher"] = "lexical"
        replaced.append(Replacement("matcher", "llm", "lexical"))
    least = policy.samples.bounds(len(pool_of(lineup.rows)))[0]
    if 1 < (recorded := max(len(row.small) for row in lineup.rows)) < least:
        changes["samples"] = SampleRange(min=recorded, max=recorded)
        replaced.append(Replacement("samples", str(least), str(recorded)))
    return Contender(name, policy.model_copy(update=changes), judge, replaced)


def _as_recorded(policy: PolicySettings, lineup: PricedRecording) -> Iterator[Replacement]:
    setups = [row.setup for row in lineup.rows]
    if (prompts := {setup.prompt if setup else "as_is" for setup in setups}) != {policy.prompt}:
        yield Replacement("prompt", policy.prompt, " or ".join(sorted(prompts)))
    # A temperature that was not noted matters only to a policy that sets its own.
    wanted = f"{policy.temperature:g}"
    unnoted = wanted if policy.temperature == _DEFAULTS.temperature else "unknown"
    if (found := {f"{setup.temperature:g}" if setup else unnoted for setup in setups}) != {wanted}:
        yield Replacement("temperature", wanted, " or ".join(sorted(found)))
