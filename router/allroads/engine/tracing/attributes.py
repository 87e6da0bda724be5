"""Builds span attributes by OpenTelemetry's GenAI conventions. An attribute that is None is left out.

Only the functions whose names end in `_text` include prompts or replies.
"""

from collections.abc import Iterator

from yarl import URL

from allroads.confidence.samples import Assessment
from allroads.config.models import ModelSettings
from allroads.engine.request.parse import token_limit
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.schema import Json
from allroads.state import DecisionRecord
from allroads.usage import Usage
from allroads.wire import dumps, text_of

_NUMBERS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
# Key: litellm's name for a provider. Value: its name in the GenAI conventions, if that differs.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


def of_request(operation: str, provider: str, model: str, body: Json) -> Json:
    form = (body.get("response_format") or {}).get("type")
    numbers = {name: body.get(name) for name in _NUMBERS}
    numbers |= {
        "max_tokens": token_limit(body),
        "choice.count": body.get("n") if body.get("n") != 1 else None,
    }
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model or None,
        "gen_ai.request.stream": body.get("stream") or None,
        "gen_ai.output.type": "json" if form in ("json_object", "json_schema") else None,
        # OpenTelemetry cannot export a number that does not fit in 64 bits.
        **{
            f"gen_ai.request.{k}": v
            for k, v in numbers.items()
            if isinstance(v, int | float) and abs(v) < 2**63
        },
    }


def of_attempt(model: Upstream, purpose: Purpose, body: Json) -> Json:
    settings, address = model.settings, URL(model.settings.base_url or "")
    operation = "embeddings" if purpose == Purpose.EMBED else "chat"
    return of_request(operation, _provider_name(settings), settings.model, body) | {
        "server.address": address.host,
        "server.port": address.port,
        "allroads.model": model.name,
        "allroads.purpose": purpose.value,
    }


def of_call(status: str, usage: Usage, usd: float | None, first_token_seconds: float | None) -> Json:
    """Describe an ended call. Only these spans carry tokens, so a sum over a trace counts each token once."""
    return {
        "gen_ai.usage.input_tokens": usage.prompt,
        "gen_ai.usage.output_tokens": usage.completion,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
        "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_written or None,
        "gen_ai.response.time_to_first_chunk": first_token_seconds,
        "allroads.outcome": str(status),
        "allroads.cost_usd": usd,
        "allroads.estimated": usage.estimated,
    }


def of_reply(reply: Completion) -> Json:
    named = {f"gen_ai.response.{key}": str(value) for key in ("id", "model") if (value := reply.raw.get(key))}
    return named | {"gen_ai.response.finish_reasons": [each.finish_reason for each in reply.choices] or None}


def of_assessment(assessment: Assessment) -> Json:
    return {
        "allroads.samples": len(assessment.chains),
        "allroads.votes": [len(candidate.samples) for candidate in assessment.candidates],
    }


def of_record(record: DecisionRecord) -> Json:
    return _of_decision(record) | _record_attributes(
        record, "client", "tag", "status", "served_by", "cost_usd"
    )


def of_follow_up(record: DecisionRecord) -> Json:
    return _of_decision(record) | _record_attributes(record, "agrees", "worse", "audit_cost_usd")


def of_error(kind: str, code: str | None) -> Json:
    return {"error.type": kind, "allroads.error_code": code or None}


def of_request_text(body: Json) -> Json:
    tools = [{"type": tool.get("type"), **_function_field(tool)} for tool in body.get("tools", ())]
    return {
        "gen_ai.input.messages": _json_or_none(
            [_as_genai_message(message) for message in body.get("messages", ())]
        ),
        "gen_ai.tool.definitions": _json_or_none(tools),
    }


def of_reply_text(reply: Completion) -> Json:
    messages = [
        _as_genai_message({"role": "assistant"} | choice.raw["message"])
        | {"finish_reason": choice.finish_reason}
        for choice in reply.choices
    ]
    return {"gen_ai.output.messages": _json_or_none(messages)}


def _of_decision(record: DecisionRecord) -> Json:
    return _record_attributes(
        record, "id", "action", "reason_code", "confidence", "compared_as", "samples", "degraded"
    )


def _record_attributes(record: DecisionRecord, *fields: str) -> Json:
    """Copy fields of a record, under the names that they have in the decision log."""
    values = {f"allroads.{field}": getattr(record, field) for field in fields}
    return {name: str(value) if isinstance(value, str) else value for name, value in values.items()}


def _provider_name(settings: ModelSettings) -> str:
    """The provider's name. For a `base_url` the conventions ask for the name of the API that it speaks."""
    prefix, slash, _ = settings.model.partition("/")
    if settings.kind == "http":
        return "openai"
    return _PROVIDERS.get(prefix, prefix) if slash else "litellm"


def _json_or_none(items: list[Json]) -> str | None:
    return dumps(items).decode() if items else None


def _function_field(owner: Json) -> Json:
    return given if isinstance(given := owner.get("function"), dict) else {}


def _as_genai_message(message: Json) -> Json:
    return {"role": message["role"], "parts": list(_as_genai_parts(message))}


def _as_genai_parts(message: Json) -> Iterator[Json]:
    content = message.get("content") or []
    if message["role"] == "tool":
        yield {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text_of(content)}
        return
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        # Only a media part's type is exported, because one image can exceed a collector's size limit.
        yield {"type": part.get("type")} | ({"content": part["text"]} if "text" in part else {})
    for call in message.get("tool_calls") or ():
        yield {**_function_field(call), "type": "tool_call", "id": call.get("id")}
