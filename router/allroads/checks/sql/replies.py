"""Finds the SQL in replies, and hands it to a thread. Nothing here parses, so it suits the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from allroads.confidence.compare.base import ParsedReply
from allroads.confidence.compare.kinds.sql import SqlComparer, _dialects_in
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.confidence.text.steps import clip
from allroads.confidence.text.wrapping import split_thinking
from allroads.confidence.work_limit import abandoned

_MAX_REPLY_CHARS = 100_000

T = TypeVar("T")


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
    text, prefill = split_thinking(sample.text)[1], request.prefill
    if text and prefill and not text.startswith(prefill.strip()):
        text = split_thinking(prefill + sample.text)[1]
    reply = ParsedReply(text.replace("\xa0", " "))
    if not (found := SqlComparer(request)._find(reply)):
        return None
    dialect = next(iter(_dialects_in(" ".join(block.language for block in reply.blocks))), "")
    return SqlReply(found[0].strip(), dialect, bool(reply.blocks) or "\n" not in found[0])


def named_dialects(text: str) -> list[str]:
    """Return sqlglot's name for each dialect that a text mentions."""
    return [*_dialects_in(clip(text).lower())]


async def in_thread(work: Callable[[], T], executor: Executor | None = None) -> T:
    """Do `work` on a thread. If the caller is cancelled, the thread's next `stop_if_abandoned` ends it."""
    context, is_abandoned = contextvars.copy_context(), threading.Event()
    context.run(abandoned.set, is_abandoned)
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, context.run, work)
    finally:
        is_abandoned.set()
