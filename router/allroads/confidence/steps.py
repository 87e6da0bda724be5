"""Splits reasoning into steps."""

import re

_BREAK = re.compile(r"\n+|(?<=[.!?]) +(?=[A-Z])")


def split_steps(text: str) -> tuple[str, ...]:
    return tuple(step for part in _BREAK.split(text[:30_000]) if (step := part.strip()))[:80]
