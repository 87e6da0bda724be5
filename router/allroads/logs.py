"""Structured logs. They name requests and models, and never hold prompt text or keys."""

import atexit
import contextlib
import logging
import sys
import threading
import time
import traceback
from collections import deque
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partialmethod
from typing import Any

import orjson

_BACKLOG_LINES = 20_000
_WRITE_SECONDS = 0.1
_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)

_logger = logging.getLogger("allroads")
_logger.addHandler(logging.NullHandler())
_backlog: deque[dict[str, Any]] = deque(maxlen=_BACKLOG_LINES)


def _line(event: dict[str, Any]) -> str:
    event["timestamp"] = datetime.fromtimestamp(event["timestamp"], UTC)
    return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z).decode()


def _write() -> None:
    with contextlib.suppress(OSError, IndexError):
        sys.stderr.write("".join([f"{_line(_backlog.popleft())}\n" for _ in range(len(_backlog))]))


def _keep_writing() -> None:
    while True:
        time.sleep(_WRITE_SECONDS)
        _write()


_writer = threading.Thread(target=_keep_writing, name="allroads-log", daemon=True)


def log_to_stderr(level: str) -> None:
    """For `serve`: a thread writes batches, so a slow reader loses lines and never stalls the loop."""
    _logger.setLevel(level.upper())
    if not _writer.is_alive():
        _writer.start()
        atexit.register(_write)


class _Log:
    """Until then, lines go to the `allroads` logger, so that a program which embeds us stays in control."""

    def _add(self, level: str, event: str, /, exc_info: BaseException | None = None, **line: object) -> None:
        if not _logger.isEnabledFor(_LEVELS[level]):
            return
        line["event"] = event
        if request_id := REQUEST_ID.get():
            line["request_id"] = request_id
        line["level"] = level
        if exc_info:
            line["exception"] = "".join(traceback.format_exception(exc_info)).removesuffix("\n")
        line["timestamp"] = time.time()
        if _writer.ident:
            _backlog.append(line)
        else:
            _logger.log(_LEVELS[level], _line(line))

    info = partialmethod(_add, "info")
    warning = partialmethod(_add, "warning")
    error = partialmethod(_add, "error")


log = _Log()
