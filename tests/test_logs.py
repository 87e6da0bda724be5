"""The lines that a program which embeds the router gets."""

import contextvars
import json
import logging

import structlog

from allroads.logs import log


def test_a_line_names_its_request_and_holds_the_traceback(caplog):
    def fail():
        structlog.contextvars.bind_contextvars(request_id="first")
        try:
            raise KeyError("lost")
        except KeyError as error:
            log.error("request failed", exc_info=error, model="small")

    with caplog.at_level(logging.WARNING, "allroads"):
        contextvars.copy_context().run(fail)
        log.info("decided")
        log.warning("call failed", exc_info=None)
    failure, warning = (json.loads(record.message) for record in caplog.records)
    traceback = failure.pop("exception")
    assert traceback.startswith("Traceback")
    assert traceback.endswith("\nKeyError")
    assert failure.pop("timestamp").endswith("Z")
    assert failure == {"event": "request failed", "level": "error", "model": "small", "request_id": "first"}
    assert warning.keys() == {"event", "level", "timestamp"}
