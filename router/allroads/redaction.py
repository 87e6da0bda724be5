"""Keeps prompts and replies out of the log messages and warnings of the libraries that we hand them to.

This is for the programs that embed allroads, and for the commands. The program's own messages are left as
they are. `serve` goes further, in `logs.discard_other_output`.
"""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_WITHHELD = "allroads withheld this message, which may quote a prompt or a reply"
_PACKAGES_WITH_TEXT = ("allroads.confidence.", "allroads.models.")

_is_forced: ContextVar[bool] = ContextVar("redacts_logs", default=False)


def install() -> None:
    """Redact every log record and warning that a library makes while it works for one of our packages."""
    make_record, show_warning = logging.getLogRecordFactory(), warnings.showwarning

    def redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.name != "allroads" and _is_handling_text():
            record.msg, record.args, record.exc_info = _WITHHELD, (), None
        return record

    def redacted_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        show_warning(_WITHHELD if _is_handling_text() else message, *args, **kwargs)

    logging.setLogRecordFactory(redacted_record)
    warnings.showwarning = redacted_warning


@contextlib.contextmanager
def including_spawned_work() -> Iterator[None]:
    """Also redact in the tasks and threads that a library starts here, whose stacks do not lead to us."""
    token = _is_forced.set(True)
    try:
        yield
    finally:
        _is_forced.reset(token)


def _is_handling_text() -> bool:
    frame = inspect.currentframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_PACKAGES_WITH_TEXT):
        frame = frame.f_back
    return frame is not None or _is_forced.get()
