"""Reads OpenTelemetry's GenAI spans, in OTLP JSON or as `span.to_json()` writes them."""

import json
from collections.abc import Iterator
from typing import Any

from allroads.offline.recording.logs.logged import (
    LoggedCall,
    SkipError,
    SkipReason,
    build_completion,
    build_usage,
    decoded,
    object_in,
)
from allroads.schema import Json

_REQUEST = "gen_ai.request."
_PARAMETERS = {"stop_sequences": "stop", "choice.count": "n"}
_FINISH_REASONS = {"tool_call": "tool_calls", "tool_use": "tool_calls", "end_turn": "stop"}
_USAGE = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")


def spans_in(export: Json) -> Iterator[Json]:
    """The spans of an OTLP export, each with its resource."""
    for group in export["resourceSpans"]:
        for scope in group.get("scopeSpans", ()):
            yield from (
                {"attributes": [], **span, "resource": group.get("resource")}
                for span in scope.get("spans", ())
            )


def recognises(row: Json) -> bool:
    return "attributes" in row and bool(row.keys() & {"resource", "spanId", "span_id"})


def read(row: Json, where: str) -> LoggedCall:
    span, status = _read_attributes(row), object_in(row.get("status"))
    if "gen_ai.prompt.0.role" in span or "llm.input_messages.0.message.role" in span:
        raise SkipError("messages in OpenLLMetry's or OpenInference's attributes, not gen_ai.input.messages")
    if span.get("gen_ai.operation.name") not in ("chat", "generate_content"):
        raise SkipError(SkipReason.NOT_CHAT)
    code = status.get("code", status.get("status_code"))
    if "error.type" in span or code in (2, "ERROR", "STATUS_CODE_ERROR"):
        raise SkipError(SkipReason.FAILED)
    if not (turns := _list_attribute(span, "gen_ai.input.messages")):
        raise SkipError(SkipReason.NO_CONTENT)
    if (form := span.get("gen_ai.output.type", "text")) != "text":
        raise SkipError(SkipReason.NO_SCHEMA if form.startswith("json") else SkipReason.NOT_CHAT)
    if instructions := _list_attribute(span, "gen_ai.system_instructions"):
        turns = [{"role": "system", "parts": instructions}, *turns]
    body = _read_parameters(span) | {"messages": [each for turn in turns for each in _convert_message(turn)]}
    body["tools"] = _convert_tools(_list_attribute(span, "gen_ai.tool.definitions"))
    notes = ["any tool_choice was not logged, so the models may choose"] * bool(body["tools"])
    if any(part["type"] == "reasoning" for turn in turns for part in turn["parts"]):
        notes.append("the reasoning in earlier turns is not sent")
    service = str(_read_attributes(object_in(row.get("resource"))).get("service.name", ""))
    labels = {
        "id": row.get("spanId") or row.get("span_id") or object_in(row.get("context")).get("span_id"),
        "tag": None if service.startswith("unknown_service") else service,
    }
    return LoggedCall(body, labels, _read_reply(span), may_be_partial=True, notes=notes)


def _read_attributes(owner: Json) -> Json:
    given = decoded(owner.get("attributes")) or {}
    return (
        given
        if isinstance(given, dict)
        else {each["key"]: _unwrap_value(each.get("value")) for each in given}
    )


def _unwrap_value(wrapped: Json | None) -> Any:
    """Unwraps an OTLP attribute value, which is an object whose one key names its type."""
    kind, value = next(iter((wrapped or {}).items()), ("", None))
    if kind == "arrayValue":
        return [_unwrap_value(each) for each in object_in(value).get("values", ())]
    if kind == "kvlistValue":
        return _read_attributes({"attributes": object_in(value).get("values")})
    return decoded(value) if kind == "intValue" else value


def _list_attribute(span: Json, name: str) -> list[Json]:
    if not isinstance(items := decoded(span.get(name)) or [], list):
        raise SkipError(SkipReason.CUT)
    return [decoded(item) for item in items]


def _read_parameters(span: Json) -> Json:
    given = {name.removeprefix(_REQUEST): value for name, value in span.items() if name.startswith(_REQUEST)}
    return {_PARAMETERS.get(name, name): value for name, value in given.items()}


def _convert_tools(definitions: list[Json]) -> list[Json]:
    flat = [each.get("function", each) for each in definitions if each.get("type", "function") == "function"]
    if len(flat) < len(definitions):
        raise SkipError(SkipReason.OTHER_SHAPE)
    # By default, OpenTelemetry logs only the tools' names, which is too little to send the request again.
    if flat and not any(each.get("parameters") for each in flat):
        raise SkipError(SkipReason.NO_TOOLS)
    functions = ({key: value for key, value in each.items() if key != "type"} for each in flat)
    return [{"type": "function", "function": function} for function in functions]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _convert_content_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": part["content"]}
    if part["type"] not in ("uri", "blob", "file"):
        raise SkipError(SkipReason.OTHER_SHAPE)
    inline = (
        part.get("content") and part.get("mime_type") and f"data:{part['mime_type']};base64,{part['content']}"
    )
    url = part.get("uri") or inline or ""
    if part.get("modality") != "image" or not url.startswith(("http", "data:")):
        raise SkipError(SkipReason.NO_MEDIA)
    return {"type": "image_url", "image_url": {"url": url}}


def _convert_message(turn: Json) -> Iterator[Json]:
    """Converts one GenAI message to chat messages. Each tool result becomes a message of its own."""
    contents, calls = [], []
    for part in turn["parts"]:
        if part["type"] == "tool_call_response":
            result = _as_text(part["response"] if "response" in part else part["result"])
            yield {"role": "tool", "tool_call_id": part.get("id"), "content": result}
        elif part["type"] == "tool_call":
            function = {"name": part["name"], "arguments": _as_text(part.get("arguments") or {})}
            calls.append({"id": part.get("id"), "type": "function", "function": function})
        elif part["type"] != "reasoning":
            contents.append(_convert_content_part(part))
    if not turn["parts"] and turn["role"] == "user":
        raise SkipError(SkipReason.NO_CONTENT)
    if contents or calls:
        is_text = len(contents) == 1 and contents[0]["type"] == "text"
        yield {
            "role": "assistant" if turn["role"] == "model" else turn["role"],
            "content": contents[0]["text"] if is_text else contents or None,
            "tool_calls": calls or None,
        }


def _read_reply(span: Json) -> Json:
    try:
        turn = next(iter(_list_attribute(span, "gen_ai.output.messages")), {"parts": [], "role": "assistant"})
        message = next(_convert_message(turn), {})
    except SkipError:
        turn, message = {}, {}
    reason = str(
        turn.get("finish_reason") or next(iter(span.get("gen_ai.response.finish_reasons", ())), "")
    ).lower()
    usage = build_usage(*(span.get(f"gen_ai.usage.{name}", 0) for name in _USAGE))
    model = span.get("gen_ai.response.model") or span.get("gen_ai.request.model")
    # A span has no finish reason if the client abandoned the stream.
    return build_completion(model, message, _FINISH_REASONS.get(reason, reason or "unfinished"), usage)
