"""Finish reasons, as each provider spells them."""

import re

from allroads.schema import Json

BROKE_OFF = "error"

_OURS = frozenset(("stop", "length", "tool_calls", "content_filter", "function_call"))
_MEANINGS = (
    (
        "content_filter",
        r"filter|safety|toxic|recitation|block|prohibit|guardrail|sensitive|refus|moderat|spii",
    ),
    ("length", r"length|max|limit|context|pause|compaction|continuation|truncat"),
    (
        BROKE_OFF,
        r"error|abort|fail|cancel|interrupt|insufficient|resource|overload|time.?out|malformed|unexpected"
        r"|too_many|missing",
    ),
    ("tool_calls", r"tool|function"),
    ("stop", r"stop|^eo[stg]|^end|^complete|^finish(ed)?$|^done|^normal|^success"),
)


def ending_of(choice: Json) -> str | None:
    """One of OpenAI's reasons, `BROKE_OFF`, or None while the choice goes on."""
    if not (given := choice.get("finish_reason")) or (reason := str(given).lower()) in ("null", "none"):
        return None
    # OpenRouter and litellm say "stop" for what they have no word for, and keep the truth beside it.
    fields = own if isinstance(own := choice.get("provider_specific_fields"), dict) else choice
    if reason == "stop" and (native := fields.get("native_finish_reason")):
        return _meaning(str(native).lower()) or reason
    # A reply that ended for a reason we do not know is not called complete.
    return reason if reason in _OURS else _meaning(reason) or "length"


def _meaning(reason: str) -> str | None:
    return next((meaning for meaning, words in _MEANINGS if re.search(words, reason[:100])), None)
