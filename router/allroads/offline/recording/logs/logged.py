"""What a log reader returns for one row, and the helpers that the readers share."""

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
    """The common reasons for leaving a row out, as the user sees them."""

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
    """Raised for a row that cannot be recorded. Skipped rows are counted by its message."""


@dataclass(slots=True)
class LoggedCall:
    """One row of a log, converted to the Chat Completions format."""

    body: Json
    """A chat body, not yet checked."""
    labels: Json = field(default_factory=dict)
    """Any of the keys in `LABELS`."""
    reply: Json = field(default_factory=dict)
    """A chat completion, whose `model` is the best evidence of what wrote it."""
    alias: str | None = None
    """The model name that the client gave a gateway, if the log has that as well as the real model."""
    may_be_partial: bool = False
    """Whether this logger can leave out tools or messages without saying so."""
    notes: Sequence[str] = ()
    """Remarks on the row, for the summary that `record` prints."""
    unsent: Sequence[str] = ()
    """The names of the row's fields that the models will not get."""

    @property
    def fields(self) -> Json:
        """The body as it was sent, with an SDK's `extra_body` merged in."""
        return with_extra_body(self.body)


def with_extra_body(body: Json) -> Json:
    own = {name: value for name, value in body.items() if name != "extra_body"}
    return object_in(body.get("extra_body")) | own


def labels_of(row: Json) -> Json:
    return {name: row.get(name) for name in LABELS}


def decoded(value: object) -> Any:
    """Parses text that holds JSON, even if an export encoded it twice. Other values are left as they are."""
    for _ in range(2):
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = loads(value.encode())
    return value


def object_in(value: object) -> Json:
    """The value as a JSON object, parsed from text if need be. Empty if it is no object."""
    return found if isinstance(found := decoded(value), dict) else {}


def build_completion(model: object, message: Json, finish_reason: object, usage: Json) -> Json:
    """A chat completion with one choice, built from the parts that a log has."""
    return {"model": model, "choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def first_usage(*places: object) -> Json | None:
    """The first of these that holds token counts: a usage object, or a row with such columns."""
    return next(filter(read_usage, map(object_in, places)), None)


def build_usage(prompt: object, written: object, cached: object, cache_written: object) -> Json:
    """Token counts in the shape of OpenAI's `usage`."""
    details = {"cached_tokens": cached, "cache_write_tokens": cache_written}
    return {"prompt_tokens": prompt, "completion_tokens": written, "prompt_tokens_details": details}
