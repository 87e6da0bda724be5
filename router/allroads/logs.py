"""Structured logs. They name requests and models, and never hold prompt text or keys."""

import atexit
import logging
import logging.handlers
import queue
import sys

import structlog

# Over the standard library, so that a program which embeds allroads keeps control of its own logging.
log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("allroads"),
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
).bind()

logging.getLogger("allroads").addHandler(logging.NullHandler())

_BACKLOG = 10_000


class _Handoff(logging.handlers.QueueHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Nobody is reading standard error: drop the line, and go on serving."""


def log_to_stderr(level: str) -> None:
    """Write logs from a thread, so that a slow reader cannot stall the event loop."""
    logger = logging.getLogger("allroads")
    logger.setLevel(level.upper())
    if logger.propagate:
        backlog: queue.Queue[logging.LogRecord] = queue.Queue(_BACKLOG)
        writer = logging.handlers.QueueListener(backlog, logging.StreamHandler(sys.stderr))
        writer.start()
        atexit.register(writer.stop)
        logger.addHandler(_Handoff(backlog))
        logger.propagate = False
