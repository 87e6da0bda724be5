"""What a reader makes of one row."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from allroads.schema import Json
from allroads.usage import read_usage
from allroads.wire import loads

LABELS = ("id", "tag", "gold", "kind")


class SkipReason(StrEnum):
    FAILED = "the call failed"
    NOT_CHAT = "not a chat call"
    DAMAGED = "cut short or malformed"
    CUT = "the logger cut the request"
    REDACTED = "the request is redacted"
    NO_CONTENT = "the messages were not logged"
    NO_TOOLS = "tools were used, but their definitions were not logged"
    NO_SCHEMA = "JSON was asked for, but the format was not logged"
    NO_MEDIA = "an image, sound or file was not logged"
    INCOMPLETE = "the model read far more than was logged, such as tools or earlier turns"
    OTHER_SHAPE = "messages or tools are not in the shape of Chat Completions"
    UNKNOWN = "a row of no known format"


class SkipError(Exception):
    """The row cannot be asked. The message is the cause, by which rows are counted."""


@dataclass(slots=True)
class LoggedCall:
    body: Json
    """A chat body, not yet checked."""
    labels: Json = field(default_factory=dict)
    reply: Json = field(default_factory=dict)
    """A chat completion, whose `model` is the best evidence of what wrote it."""
    alias: str | None = None
    """The name by which a gateway was asked, where the log tells it from the model behind it."""
    may_be_partial: bool = False
    """This logger can leave out tools or turns without a mark."""
    notes: Sequence[str] = ()
    unsent: Sequence[str] = ()

    @property
    def fields(self) -> Json:
        """The body as it was sent, which is with an SDK's `extra_body` merged in."""
        return with_extra_body(self.body)


def with_extra_body(body: Json) -> Json:
    own = {name: value for name, value in body.items() if name != "extra_body"}
    return object_in(body.get("extra_body")) | own


def labels_of(row: Json) -> Json:
    return {name: row.get(name) for name in LABELS}


def decoded(value: object) -> Any:
    """Databases and CSV hold JSON as text, and some exports encode it twice. Other text is left as it is."""
    for _ in range(2):
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = loads(value.encode())
    return value


def object_in(value: object) -> Json:
    return found if isinstance(found := decoded(value), dict) else {}


def completion(model: object, message: Json, finish_reason: object, usage: Json) -> Json:
    return {"model": model, "choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def usage_in(*places: object) -> Json | None:
    """The first report that counts any tokens. A row with columns for them is such a report too."""
    return next(filter(read_usage, map(object_in, places)), None)


def usage_report(prompt: object, written: object, cached: object, cache_written: object) -> Json:
    details = {"cached_tokens": cached, "cache_write_tokens": cache_written}
    return {"prompt_tokens": prompt, "completion_tokens": written, "prompt_tokens_details": details}
