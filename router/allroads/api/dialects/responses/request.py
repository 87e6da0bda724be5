"""Validating a Responses request, and translating it into a chat request."""

from typing import Annotated, Any, Literal

import orjson
from pydantic import BeforeValidator, Field

from allroads.api.dialects.fields import Fields, constraints_in, unsupported
from allroads.api.dialects.responses.items import messages_from
from allroads.api.dialects.responses.tools import Toolbox
from allroads.errors import RequestError
from allroads.schema import Json, validate_request

_RESEND = "allroads stores no responses. Send the whole conversation in `input`."
_NEEDS_STORAGE = {
    "previous_response_id": _RESEND,
    "conversation": _RESEND,
    "background": "allroads stores no responses. Use `stream` for a long request.",
    "prompt": "allroads stores no prompts. Send the text in `instructions`.",
}
_SAME_IN_CHAT = {"model", "temperature", "top_p", "user", "safety_identifier", "prompt_cache_key", "allroads"}


class _Format(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "response"
    description: str | None = None
    json_schema: Json | None = Field(None, alias="schema")
    strict: bool | None = None


class _Text(Fields):
    format: _Format = _Format()
    verbosity: str | None = None


class _Reasoning(Fields):
    effort: str | None = None


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class _Body(Fields):
    input: Annotated[list[Json], BeforeValidator(_as_items)] = Field(default_factory=list)
    instructions: str | None = None
    model: str | None = None
    stream: bool = False
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int | None = None
    include: list[str] = Field(default_factory=list)
    tools: list[Json] = Field(default_factory=list)
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    metadata: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    allroads: Json | None = None


class ResponsesRequest:
    """A validated request: its `chat_body`, its tools, and the settings that the response repeats."""

    def __init__(self, body: Json) -> None:
        for name, advice in _NEEDS_STORAGE.items():
            if body.get(name):
                raise unsupported(name, f"`{name}` is not supported: {advice}")
        try:
            # Stream events repeat parts of the request one level deeper, and must still be encodable.
            orjson.dumps([body])
        except orjson.JSONEncodeError:
            raise RequestError(400, "The request is nested more than 253 deep.") from None
        self._asked = asked = validate_request(_Body, body)
        self.toolbox = Toolbox(asked.tools)
        messages = messages_from(asked.instructions, asked.input, self.toolbox)
        wants_logprobs = "message.output_text.logprobs" in asked.include or bool(asked.top_logprobs)
        self.chat_body: Json = {
            **constraints_in(body, _Body),
            **{name: getattr(asked, name) for name in _SAME_IN_CHAT},
            **self.toolbox.chat_parameters(asked.tool_choice, asked.parallel_tool_calls),
            "messages": messages,
            "stream": asked.stream,
            "stream_options": {"include_usage": True},
            # Most servers know this name. For the others, `models/compat` renames it.
            "max_tokens": asked.max_output_tokens,
            "response_format": _response_format(asked.text.format),
            "verbosity": asked.text.verbosity,
            "reasoning_effort": asked.reasoning.effort,
            "logprobs": wants_logprobs or None,
            "top_logprobs": asked.top_logprobs or None,
        }

    @property
    def echo(self) -> Json:
        """The settings that a response repeats."""
        asked, form = self._asked, self._asked.text.format
        shown = None if form.type == "json_schema" else {"type"}
        return {
            "model": asked.model or "",
            "instructions": asked.instructions,
            "max_output_tokens": asked.max_output_tokens,
            "temperature": asked.temperature,
            "top_p": asked.top_p,
            "tools": [
                {"strict": None, "parameters": None, **tool} if tool["type"] == "function" else tool
                for tool in asked.tools
            ],
            "tool_choice": asked.tool_choice or "auto",
            "parallel_tool_calls": asked.parallel_tool_calls is not False,
            "text": {"format": form.model_dump(by_alias=True, exclude_none=True, include=shown)},
            "reasoning": {"effort": asked.reasoning.effort, "summary": None},
            "metadata": asked.metadata,
            "previous_response_id": None,
            "background": False,
            "store": False,
            "truncation": "disabled",
        }


def _response_format(form: _Format) -> Json | None:
    if form.type != "json_schema":
        return None if form.type == "text" else {"type": form.type}
    if form.json_schema is None:
        raise RequestError(400, "Invalid request: text.format.schema: is required", param="text.format")
    described = form.model_dump(by_alias=True, exclude_none=True, exclude={"type"})
    return {"type": "json_schema", "json_schema": described}
