"""The structured logger `log`. Its lines name requests and models, and never hold prompt text or keys."""

import atexit
import contextlib
import faulthandler
import logging
import os
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import orjson
import structlog
from structlog.typing import EventDict

_BACKLOG_LINES = 20_000
_WRITE_SECONDS = 0.1
_LEVELS = logging.getLevelNamesMapping()

_logger = logging.getLogger("allroads")
_logger.addHandler(logging.NullHandler())
_backlog: deque[EventDict] = deque(maxlen=_BACKLOG_LINES)
_own_stderr: TextIO | None = None
"""A private copy of standard error, after `discard_other_output` has closed it to everyone else."""


def _format_line(event: EventDict) -> str:
    event["timestamp"] = datetime.fromtimestamp(event["timestamp"], UTC)
    return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z).decode()


def _write_backlog() -> None:
    with contextlib.suppress(OSError, IndexError):
        lines = "".join([f"{_format_line(_backlog.popleft())}\n" for _ in range(len(_backlog))])
        (_own_stderr or sys.stderr).write(lines)


def _keep_writing() -> None:
    while True:
        time.sleep(_WRITE_SECONDS)
        _write_backlog()


_writer = threading.Thread(target=_keep_writing, name="allroads-log", daemon=True)


def log_to_stderr(level: str) -> None:
    """Send log lines to standard error, as `serve` does.

    A thread writes them in batches, so a slow reader loses lines and never stalls the event loop.
    """
    _logger.setLevel(level.upper())
    if not _writer.is_alive():
        _writer.start()
        atexit.register(_write_backlog)


def discard_other_output() -> None:
    """Make our own lines the only output of this process and its children, for the rest of its life.

    Any library may quote a prompt or a reply, through `logging`, `print` or native code. So the standard
    streams are pointed at the null device, and what Python would have reported there is logged by its
    source alone.
    """
    global _own_stderr
    _own_stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding="utf-8")
    # A crash still prints its stack, which holds no values of variables and so no prompt text.
    faulthandler.enable(_own_stderr)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)

    # uvicorn's records do not reach the root logger.
    for name in ("", "uvicorn"):
        logging.getLogger(name).addHandler(_SourceOnlyHandler(logging.WARNING))
    warnings.showwarning = lambda _, category, filename, lineno, *__, **___: log.warning(
        "a library warned", category=category.__name__, source=f"{filename}:{lineno}"
    )
    sys.excepthook = lambda _, error, __: log.error("uncaught exception", exc_info=error)
    threading.excepthook = lambda raised: log.error("uncaught exception", exc_info=raised.exc_value)
    sys.unraisablehook = lambda raised: log.error("uncaught exception", exc_info=raised.exc_value)


class _SourceOnlyHandler(logging.Handler):
    """Logs where a library's record came from, without its message."""

    def emit(self, record: logging.LogRecord) -> None:
        say = log.error if record.levelno >= logging.ERROR else log.warning
        source, error = f"{record.pathname}:{record.lineno}", record.exc_info and record.exc_info[1]
        say("a library logged", logger=record.name, source=source, exc_info=error)


def _with_traceback(_: object, __: str, event: EventDict) -> EventDict:
    if isinstance(error := event.pop("exc_info", None), BaseException):
        event["exception"] = "\n".join(_tracebacks(error, set()))
    return event


def _tracebacks(error: BaseException, seen: set[int]) -> list[str]:
    """The frames and type of an error, after those of its causes. Never a message, which may quote text."""
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    causes = (error.__cause__ or error.__context__, *members)
    earlier = [text for each in causes if each and id(each) not in seen for text in _tracebacks(each, seen)]
    frames = "".join(traceback.format_tb(error.__traceback__))
    return [*earlier, f"Traceback (most recent call last):\n{frames}{type(error).__name__}"]


class _Sink:
    """Passes each event to the writer thread, or before `log_to_stderr` to the standard `allroads` logger."""

    def emit(self, event: EventDict) -> None:
        if _logger.isEnabledFor(level := _LEVELS[event["level"].upper()]):
            event["timestamp"] = time.time()
            if _writer.ident:
                _backlog.append(event)
            else:
                _logger.log(level, _format_line(event))

    debug = info = warning = error = emit


log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    _Sink(),
    processors=[
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        _with_traceback,
        lambda _, __, event: ((event,), {}),
    ],
    wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
).bind()
