"""Structured logs. They name requests and models, and never hold prompt text or keys."""

import atexit
import contextlib
import logging
import sys
import threading
import time
from collections import deque
from datetime import UTC, datetime

import orjson
import structlog
from structlog.typing import EventDict

_BACKLOG_LINES = 20_000
_WRITE_SECONDS = 0.1
_LEVELS = logging.getLevelNamesMapping()

_logger = logging.getLogger("allroads")
_logger.addHandler(logging.NullHandler())
_backlog: deque[EventDict] = deque(maxlen=_BACKLOG_LINES)


def _line(event: EventDict) -> str:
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


class _Sink:
    """Until then, lines go to the `allroads` logger, so that a program which embeds us stays in control."""

    def msg(self, event: EventDict) -> None:
        if _logger.isEnabledFor(level := _LEVELS[event["level"].upper()]):
            event["timestamp"] = time.time()
            if _writer.ident:
                _backlog.append(event)
            else:
                _logger.log(level, _line(event))

    debug = info = warning = error = msg


log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    _Sink(),
    processors=[
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
        lambda _, __, event: ((event,), {}),
    ],
    wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
).bind()
