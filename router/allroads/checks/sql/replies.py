"""Finds the SQL in replies. Nothing here parses, so it suits the event loop."""

from typing import NamedTuple

from allroads.confidence.compare.base import ParsedReply
from allroads.confidence.compare.kinds.sql import SqlComparer, dialects_in
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.confidence.text.steps import clip

_MAX_REPLY_CHARS = 100_000


class SqlReply(NamedTuple):
    """All the SQL in one reply."""

    text: str
    dialect: str = ""
    """The dialect that its fence names, if any."""
    is_delimited: bool = True
    """False if it has several lines and no fence, so that prose may have been taken for SQL."""


def find_sql(request: RequestView, sample: Sample) -> SqlReply | None:
    """Return the SQL of a reply. None if it has none, or has other code or tool calls too."""
    if not sample.usable or sample.tool_calls or len(sample.text) > _MAX_REPLY_CHARS:
        return None
    reply = ParsedReply(request.visible_text(sample.text))
    if not (found := SqlComparer(request).find(reply)):
        return None
    dialect = next(iter(dialects_in(" ".join(block.language for block in reply.blocks))), "")
    return SqlReply(found[0].strip(), dialect, bool(reply.blocks) or "\n" not in found[0])


def named_dialects(text: str) -> list[str]:
    """Return sqlglot's name for each dialect that a text mentions."""
    return [*dialects_in(clip(text).lower())]
