"""Structured logs. They name requests and models, and never hold prompt text or keys."""

import atexit
import contextlib
import functools
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

import orjson
import structlog

_BACKLOG_LINES = 20_000
_WRITE_SECONDS = 0.1


class _Lines:
    """Goes to the standard library's `allroads` logger, so that a program which embeds us stays in control.

    `serve` has a thread write batches instead: a slow reader then loses lines, and never stalls the loop.
    """

    def __init__(self) -> None:
        self._logger = logging.getLogger("allroads")
        self._logger.addHandler(logging.NullHandler())
        self._backlog: deque[bytes] | None = None
        self.debug: Callable[[bytes], None] = functools.partial(self._add, logging.DEBUG)
        self.info: Callable[[bytes], None] = functools.partial(self._add, logging.INFO)
        self.warning: Callable[[bytes], None] = functools.partial(self._add, logging.WARNING)
        self.error: Callable[[bytes], None] = functools.partial(self._add, logging.ERROR)

    def to_stderr(self, level: str) -> None:
        self._logger.setLevel(level.upper())
        if self._backlog is None:
            self._backlog = deque(maxlen=_BACKLOG_LINES)
            threading.Thread(target=self._keep_writing, name="allroads-log", daemon=True).start()
            atexit.register(self._write)

    def _add(self, level: int, line: bytes) -> None:
        if self._backlog is None:
            self._logger.log(level, line.decode())
        elif self._logger.isEnabledFor(level):
            self._backlog.append(line)

    def _keep_writing(self) -> None:
        while True:
            time.sleep(_WRITE_SECONDS)
            self._write()

    def _write(self) -> None:
        with contextlib.suppress(OSError, IndexError):
            if backlog := self._backlog:
                lines = [backlog.popleft() for _ in range(len(backlog))]
                sys.stderr.write(b"\n".join([*lines, b""]).decode())


_lines = _Lines()
log_to_stderr = _lines.to_stderr
log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    _lines,
    processors=[
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(orjson.dumps),
    ],
    wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
).bind()
