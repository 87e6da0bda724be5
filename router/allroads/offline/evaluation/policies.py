"""Chooses the policies that `eval` replays, and adapts each to what the recording holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from allroads.config.routes import DEFAULT_POLICY
from allroads.offline.recording.format import pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.live_judge import LiveJudge
from allroads.offline.report.model import ReplacedSetting
from allroads.policy.settings import PolicySettings, SampleRange, load_policy, ready_made


@dataclass(frozen=True, slots=True)
class AdaptedPolicy:
    """A policy as it is replayed, with a list of the settings that the recording forced to change."""

    name: str
    settings: PolicySettings
    judge: LiveJudge | None
    replaced: list[ReplacedSetting]

    @property
    def is_faithful(self) -> bool:
        """Whether the replay is close enough to the real policy for it to be recommended.

        A user can serve with the recorded prompt and temperature. But another matcher or number of samples
        makes it a different policy.
        """
        return not any(each.key in ("matcher", "samples") for each in self.replaced)


def _ready_made_policies() -> dict[str, PolicySettings]:
    """By name, with the default first and the paper's last."""
    paths = ready_made()
    names = sorted(paths, key=lambda name: (name != DEFAULT_POLICY, name.startswith("paper-")))
    return {name: load_policy(str(paths[name]), Path()) for name in names}


def default_policies(route_policy: PolicySettings | None) -> dict[str, PolicySettings]:
    """The policies to replay when none is named: the route's own, if any, and the ready-made ones."""
    known = _ready_made_policies()
    name = next((name for name, settings in known.items() if settings == route_policy), "Route's policy")
    return ({name: route_policy} if route_policy else {}) | known


def asks_for_judge(policy: PolicySettings) -> bool:
    """Whether a policy of the user's own uses the llm matcher.

    Ready-made ones do not count: a judge costs money, and naming such a policy is no consent to that.
    """
    return policy.matcher == "llm" and policy not in _ready_made_policies().values()


def adapt(
    name: str, policy: PolicySettings, recording: PricedRecording, judge: LiveJudge | None
) -> AdaptedPolicy:
    """Replaces the settings that cannot be replayed: prompt, temperature, matcher and number of samples."""
    changes: dict[str, object] = {}
    replaced = list(_prompt_and_temperature(policy, recording))
    if any(each.key == "prompt" for each in replaced):
        # The models never saw the policy's instruction, so it must not be priced or expected in the replies.
        changes["prompt"] = "as_is"
    if policy.matcher == "llm" and judge is None:
        changes["matcher"] = "lexical"
        replaced.append(ReplacedSetting("matcher", "llm", "lexical"))
    fewest = policy.samples.bounds(len(pool_of(recording.rows)))[0]
    if 1 < (recorded := max(len(row.small) for row in recording.rows)) < fewest:
        changes["samples"] = SampleRange(min=recorded, max=recorded)
        replaced.append(ReplacedSetting("samples", str(fewest), str(recorded)))
    return AdaptedPolicy(name, policy.model_copy(update=changes), judge, replaced)


def _prompt_and_temperature(policy: PolicySettings, recording: PricedRecording) -> Iterator[ReplacedSetting]:
    setups = [row.setup for row in recording.rows]
    if (prompts := {setup.prompt if setup else "as_is" for setup in setups}) != {policy.prompt}:
        yield ReplacedSetting("prompt", policy.prompt, " or ".join(sorted(prompts)))
    # A recording that does not state its temperature is taken to match a policy that keeps the default.
    wanted = f"{policy.temperature:g}"
    unstated = wanted if policy.temperature == PolicySettings().temperature else "unknown"
    if (found := {f"{setup.temperature:g}" if setup else unstated for setup in setups}) != {wanted}:
        yield ReplacedSetting("temperature", wanted, " or ".join(sorted(found)))
