"""Writes a tuned policy as commented YAML, which a person can read and add keys to."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from allroads.errors import InputError
from allroads.files import read_yaml
from allroads.policy.settings import PolicySettings
from allroads.schema import Json

_WIDTH = 100
_CHOSEN_BY_TUNING = {"scorer", "matcher", "weights", "samples", "escalate", "reflect", "tuned"}
_COMMENTS = {
    "price": "The chance of a right answer that a call must add for the cost of a typical large call.",
    "hold": "In service, `price` is adjusted so that this target is met over the route's latest requests.",
    "waves": "The rounds of calls. `after` has a forecast for each earlier wave (0 is none): the share of "
    "the chance of error that this wave removes, the chance that it raises the confidence, and the gap "
    "between a rise and a fall.",
    "models": "The prices that it was tuned for and decides by, in USD a million tokens.",
    "typical": "Averages over the recording.",
    "answer": "The log odds that an answer is right, as a weight for each feature.",
    "large": "The log odds that the large model is right before any sample, that it keeps a right answer, "
    "and that it fixes a wrong one; its tokens.",
    "reflection": "The same for a reflection.",
    "priors": "A weight for each bucket that a prompt's words are hashed into.",
}


class _Dumper(yaml.SafeDumper):
    """Writes a list of plain values on one line."""

    def represent_list(self, data: Iterable[object]) -> yaml.SequenceNode:
        on_one_line = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=on_one_line)


_Dumper.add_representer(list, _Dumper.represent_list)


def is_tuned(path: Path) -> bool:
    """Whether the file holds a tuned policy."""
    try:
        data = read_yaml(path)
    except InputError:
        return False
    return isinstance(data, dict) and bool(data.get("tuned"))


def untuned_keys(policy: PolicySettings) -> Json:
    """The keys that a policy sets, other than those that tuning chooses."""
    return {key: value for key, value in policy if key in policy.model_fields_set - _CHOSEN_BY_TUNING}


def to_yaml(policy: PolicySettings, heading: Sequence[str], folder: Path = Path()) -> str:
    """The text of the policy's file, with `heading` as comments. Paths in it are relative to `folder`."""
    data = policy.model_dump(mode="json", exclude_defaults=True)
    if policy.step_weights:
        weights, start = policy.step_weights.absolute(), folder.absolute()
        data["step_weights"] = str(weights.relative_to(start) if weights.is_relative_to(start) else weights)
    tuned = data.pop("tuned")
    for wave in tuned["waves"]:
        wave["after"] = {int(step): outlook for step, outlook in wave["after"].items()}
    parts = [*map(_comment, heading), _dump(data) if data else "", "tuned:\n"]
    for key, value in tuned.items():
        parts.append(textwrap.indent(_comment(_COMMENTS.get(key, "")) + _dump({key: value}), "  "))
    return "".join(parts)


def _dump(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000)


def _comment(text: str) -> str:
    # A heading holds names from the recording, which must not be able to end the comment.
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, _WIDTH, break_on_hyphens=False))
