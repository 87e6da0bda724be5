"""Reads LiteLLM's standard logging payloads, and the rows of its spend log."""

from allroads.offline.recording.logs.logged import (
    LoggedCall,
    SkipError,
    SkipReason,
    decoded,
    first_usage,
    object_in,
)
from allroads.schema import Json

_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")


def recognises(row: Json) -> bool:
    return "call_type" in row and bool(row.keys() & {"messages", "proxy_server_request", "spend"})


def read(row: Json, where: str) -> LoggedCall:
    metadata = object_in(row.get("metadata"))
    # Failure is checked before `call_type`, since the spend log's row for a rejected call has no call type.
    if "failure" in (row.get("status"), metadata.get("status")):
        raise SkipError(SkipReason.FAILED)
    if row["call_type"] not in ("completion", "acompletion"):
        raise SkipError(SkipReason.NOT_CHAT)
    is_payload = "model_parameters" in row
    if is_payload:
        body = object_in(row["model_parameters"]) | {"messages": decoded(row.get("messages")) or None}
    else:
        stored = decoded(row.get("proxy_server_request")) or {}
        body = stored if isinstance(stored, dict) else {"messages": stored}
        body = {"messages": decoded(row.get("messages")) or None} | body
    tags = [tag for tag in decoded(row.get("request_tags")) or () if not str(tag).startswith(_AUTOMATIC_TAGS)]
    is_bare = not is_payload and body.keys() <= {"model", "messages"} and len(body["messages"] or ()) == 1
    return LoggedCall(
        body,
        {"id": row.get("id") or row.get("request_id"), "tag": tags},
        _read_reply(row, metadata),
        alias=row.get("model_group"),
        may_be_partial=is_bare,
        notes=["one message alone, which is all that `latest_turn` storage keeps of a request"] * is_bare,
    )


def _read_reply(row: Json, metadata: Json) -> Json:
    # These are not reused: a cached reply may be to another request, and allroads' may be a small model's.
    if str(row.get("cache_hit")).lower() in ("true", "t") or row.get("custom_llm_provider") == "allroads":
        return {}
    response = object_in(row.get("response"))
    # The response names the model by its alias, so the real name is taken from the row.
    return response | {
        "model": row.get("model"),
        "usage": first_usage(response.get("usage"), metadata.get("usage_object"), row),
    }
