"""A tuned policy as YAML that a person can read, and add keys to."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from allroads.errors import InputError
from allroads.files import read_yaml
from allroads.policy.loading import load_policy
from allroads.policy.settings import PolicySettings
from allroads.schema import Json

_WIDTH = 100
_CHOSEN_BY_TUNING = {"scorer", "weights", "samples", "escalate", "reflect", "tuned"}
_COMMENTS = {
    "price": "The chance of a right answer that the cost of a typical large call must buy.",
    "hold": "In service, the price moves so that this holds over the route's latest requests.",
    "waves": "Whom to ask, in order. An outlook gives the share of the doubt that a wave mends, the chance "
    "that it raises the confidence, and the spread between a rise and a fall. Each pair is a straight line, "
    "by its values at a confidence so far of 0 and of 1.",
    "typical": "Mean sizes in the recording, in tokens.",
    "answer": "The log odds that an answer is right, as a weight for each thing known of it.",
    "large": "The log odds that the large model keeps a right answer and fixes a wrong one; its tokens.",
    "reflection": "The same for a reflection.",
}


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Iterable[object]) -> yaml.SequenceNode:
        on_one_line = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=on_one_line)


_Dumper.add_representer(list, _Dumper.represent_list)


def is_tuned(path: Path) -> bool:
    try:
        data = read_yaml(path)
    except InputError:
        return False
    return isinstance(data, dict) and bool(data.get("tuned"))


def own_keys(path: Path) -> Json:
    """What a tuned file says beside the results of tuning."""
    policy = load_policy(str(path), Path())
    return {key: value for key, value in policy if key in policy.model_fields_set - _CHOSEN_BY_TUNING}


def to_yaml(policy: PolicySettings, heading: Sequence[str], folder: Path = Path()) -> str:
    """For a file in `folder`, which is where its paths start."""
    data = policy.model_dump(mode="json", exclude_defaults=True)
    if policy.step_weights:
        weights, start = policy.step_weights.absolute(), folder.absolute()
        data["step_weights"] = str(weights.relative_to(start) if weights.is_relative_to(start) else weights)
    tuned = data.pop("tuned")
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
