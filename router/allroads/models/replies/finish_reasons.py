"""Translating each provider's finish reasons into OpenAI's."""

import re

from allroads.schema import Json

FAILED = "error"

_STANDARD = frozenset(("stop", "length", "tool_calls", "content_filter", "function_call"))
_MEANINGS = (
    (
        "content_filter",
        r"filter|safety|toxic|recitation|block|prohibit|guardrail|sensitive|refus|moderat|spii",
    ),
    ("length", r"length|max|limit|context|pause|compaction|continuation|truncat"),
    (
        FAILED,
        r"error|abort|fail|cancel|interrupt|insufficient|resource|overload|time.?out|malformed|unexpected"
        r"|too_many|missing",
    ),
    ("tool_calls", r"tool|function"),
    ("stop", r"stop|^eo[stg]|^end|^complete|^finish(ed)?$|^done|^normal|^success"),
)


def finish_reason_of(choice: Json) -> str | None:
    """A choice's finish reason: one of OpenAI's, `FAILED`, or None if the choice has not ended."""
    if not (given := choice.get("finish_reason")) or (reason := str(given).lower()) in ("null", "none"):
        return None
    # OpenRouter and litellm report an unknown reason as "stop", and keep the original in another field.
    fields = own if isinstance(own := choice.get("provider_specific_fields"), dict) else choice
    if reason == "stop" and (native := fields.get("native_finish_reason")):
        return _meaning(str(native).lower()) or reason
    # An unknown reason becomes "length", so that the reply is not taken for a complete one.
    return reason if reason in _STANDARD else _meaning(reason) or "length"


def _meaning(reason: str) -> str | None:
    return next((meaning for meaning, words in _MEANINGS if re.search(words, reason[:100])), None)
