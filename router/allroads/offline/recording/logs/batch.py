"""Reads OpenAI Batch files: requests in an input file, and their results in output and error files."""

from allroads.offline.recording.logs.logged import LoggedCall, SkipError, SkipReason, labels_of, object_in
from allroads.schema import Json
from allroads.wire import as_number


def recognises(row: Json) -> bool:
    return "custom_id" in row and "body" in row


def read(row: Json, where: str) -> LoggedCall:
    if not str(row.get("url") or "/chat/completions").rstrip("/").endswith("/chat/completions"):
        raise SkipError(SkipReason.NOT_CHAT)
    return LoggedCall(object_in(row["body"]), labels_of(row) | {"id": row["custom_id"]})


def is_result(row: Json) -> bool:
    return "custom_id" in row and "body" not in row and bool(row.keys() & {"response", "error"})


def reply_in(result: Json) -> Json | None:
    """The chat completion in a result, or None if the call failed."""
    response = object_in(result.get("response"))
    failed = result.get("error") or as_number(response.get("status_code")) != 200
    return None if failed else object_in(response.get("body"))
