"""Makes up texts that a regular expression matches, since its alternatives are branches too."""

import re
import string
import warnings
from random import Random
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_MAX_PATTERN_CHARS = 300
_MAX_TEXT_CHARS = 60
_CATEGORIES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_SPACE": " ", "CATEGORY_NOT_WORD": " -."}
_ANY = "abzAZ"


def texts_matching(pattern: str, count: int, random: Random) -> list[str]:
    """Return texts that are likely to match. The pattern is only parsed, and never run."""
    if len(pattern) > _MAX_PATTERN_CHARS:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = _parser.parse(pattern)
    except (re.error, OverflowError):
        return []
    return [text for _ in range(count) if (text := _text(parts, random))]


def _text(parts: Any, random: Random) -> str:
    return "".join(_piece(str(kind), value, random) for kind, value in parts)[:_MAX_TEXT_CHARS]


def _piece(kind: str, value: Any, random: Random) -> str:
    match kind:
        case "LITERAL":
            return chr(value)
        case "RANGE":
            return chr(random.randint(*value))
        case "IN" if str(value[0][0]) != "NEGATE":
            return _text([random.choice(value)], random)
        case "IN" | "ANY" | "NOT_LITERAL" | "CATEGORY":
            return random.choice(_CATEGORIES.get(str(value), _ANY))
        case "BRANCH":
            return _text(random.choice(value[1]), random)
        case "SUBPATTERN":
            return _text(value[-1], random)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, parts = value
            # Where any length will do, an empty piece is an edge case that the request may not allow.
            fewest = max(least, most > _MAX_TEXT_CHARS)
            times = min(random.choice((fewest, min(most, least + 2))), _MAX_TEXT_CHARS)
            # Making the part just once keeps nested repeats from multiplying the work.
            return _text(parts, random) * times
    return ""
