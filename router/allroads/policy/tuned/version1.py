"""Tuned policies of format 1, rewritten in format 2 so that they decide as they did."""

import math
from collections.abc import Mapping
from typing import Any

from allroads.policy.signals.replies import LABEL_PREFIX, label_feature
from allroads.schema import Json

_NEARLY_SURE = 1e-9


def upgraded(old: Mapping[str, Any]) -> Json:
    """Convert the `tuned` key of a file from format 1 to format 2."""
    try:
        return _upgraded(dict(old))
    except KeyError as missing:
        raise ValueError(f"the key {missing} of format version 1 is missing") from None
    except (TypeError, ValueError, AttributeError):
        raise ValueError("a value does not fit format version 1. Run `allroads tune` again.") from None


def _upgraded(old: Json) -> Json:
    # A small model's token cost 1 and the large model's the ratio, whether read or written.
    ratio, typical = float(old.pop("price_ratio")), old["typical"]
    small = {"input": 1, "output": 1}
    new = {
        "version": 2,
        "signals": ["length", "form"],
        "waves": [
            {"ask": wave["ask"], "after": {before: {k: _line(*v) for k, v in wave["outlook"].items()}}}
            for before, wave in enumerate(old["waves"])
        ],
        "models": {name: {"price": small, "reply_tokens": size} for name, size in typical["replies"].items()},
        "typical": {
            "prompt_tokens": typical["prompt"],
            "large_call_usd": typical["large_call"] * ratio / 1e6,
        },
        "answer": _weights(old["answer"]),
        "large": _second_try(old["large"], {"input": ratio, "output": ratio}),
        "reflection": old.get("reflection") and _second_try(old["reflection"], small),
    }
    return old | new


def _line(at_0: float, at_1: float) -> Json:
    return {"bias": at_0, "confidence": at_1 - at_0}


def _weights(old: Json) -> Json:
    return {
        label_feature(name.removeprefix(LABEL_PREFIX)) if name.startswith(LABEL_PREFIX) else name: v
        for name, v in old.items()
    }


def _second_try(old: Json, price: Json) -> Json:
    new: Json = old | {key: _weights(old[key]) for key in ("keeps", "fixes", "tokens")}
    accuracy = min(max(new.pop("accuracy"), _NEARLY_SURE), 1 - _NEARLY_SURE)
    return new | {"price": price, "unsampled": {"bias": math.log(accuracy / (1 - accuracy))}}
