"""Whether a reply gives an answer that is known to be true, compared as the reply's samples were."""

import json
from collections.abc import Sequence
from typing import Any

from allroads.confidence import structured
from allroads.confidence.answers import AnswerReader
from allroads.confidence.samples import Sample


def is_right(reader: AnswerReader, reply: Sample, truth: str, json_fields: Sequence[str] = ()) -> bool | None:
    """None where the two cannot be compared, as an essay cannot with another."""
    if not reply.usable:
        return False
    if reply.canonical is not None:
        return _structured(reader, reply.canonical, truth, json_fields)
    stated = reader.find(truth)
    if (answer := reader.find(reply.text)) is None:
        return True if reply.text.strip() == truth.strip() else (False if stated else None)
    same = reader.compare(answer, truth)
    # The truth may be a worked solution, or be marked as the route's replies are.
    return reader.compare(answer, stated) if stated and not same else same


def _structured(reader: AnswerReader, canonical: str, truth: str, fields: Sequence[str]) -> bool | None:
    if structured.canonical_json(canonical, ()) is None:
        return canonical == structured.stated_calls(truth)
    if canonical in (structured.canonical_json(truth, fields), structured.canonical_json(truth, ())):
        return True
    served = json.loads(canonical)
    if truth.lstrip().startswith(("{", "[") if isinstance(served, list) else "{"):
        # Not JSON after all, or JSON without any of the compared fields.
        return None if structured.canonical_json(truth, fields) is None else False
    value = _lone_value(served)
    if isinstance(value, dict):
        return None
    return reader.compare(value if isinstance(value, str) else json.dumps(value), truth)


def _lone_value(served: Any) -> Any:
    """What a bare answer such as `spam` speaks of: the only compared field, or the one called `answer`."""
    if not isinstance(served, dict):
        return served
    return next(iter(served.values())) if len(served) == 1 else served.get("answer", served)
