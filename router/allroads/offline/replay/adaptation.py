"""Adapts a policy to what a recording holds, and lists the settings that had to change."""

from collections.abc import Iterator
from dataclasses import dataclass

from allroads.offline.recording.format import pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.live_judge import LiveJudge
from allroads.policy.settings import PolicySettings, SampleRange


@dataclass(frozen=True, slots=True)
class ReplacedSetting:
    """A setting of a policy that had to be replayed with another value, to match the recording."""

    key: str
    wanted: str
    replayed: str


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


def adapt(
    name: str, policy: PolicySettings, recording: PricedRecording, judge: LiveJudge | None
) -> AdaptedPolicy:
    """Replaces the settings that cannot be replayed: prompt, temperature, matcher and number of samples."""
    changes: dict[str, object] = {}
    replaced = list(_replaced_prompt_and_temperature(policy, recording))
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


def _replaced_prompt_and_temperature(
    policy: PolicySettings, recording: PricedRecording
) -> Iterator[ReplacedSetting]:
    setups = [row.setup for row in recording.rows]
    if (prompts := {setup.prompt if setup else "as_is" for setup in setups}) != {policy.prompt}:
        yield ReplacedSetting("prompt", policy.prompt, " or ".join(sorted(prompts)))
    # A recording that does not state its temperature is taken to match a policy that keeps the default.
    wanted = f"{policy.temperature:g}"
    unstated = wanted if policy.temperature == PolicySettings().temperature else "unknown"
    if (found := {f"{setup.temperature:g}" if setup else unstated for setup in setups}) != {wanted}:
        yield ReplacedSetting("temperature", wanted, " or ".join(sorted(found)))
