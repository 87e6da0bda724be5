"""Validating a Messages request, and translating it into a chat request."""

import hashlib
from typing import Literal

from pydantic import Field

from allroads.api.dialects.fields import Fields, constraints_in, kind_of, unsupported
from allroads.api.dialects.messages.turns import Blocks, CacheMarkable, Turn, messages_from
from allroads.errors import RequestError
from allroads.schema import Items, Json, validate_request
from allroads.wire import dumps


class _Tool(CacheMarkable):
    name: str = Field(min_length=1)
    input_schema: Json
    description: str = ""
    strict: bool = False
    input_examples: Items[Json] = Field(default_factory=list)
    allowed_callers: Items[str] = Field(default_factory=list)


class _ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False


def _tool_parameters(tools: list[Json], choice: _ToolChoice | None) -> Json:
    functions = [_as_chat_function(tool, f"tools.{index}") for index, tool in enumerate(tools)]
    if choice is None or (not tools and choice.type in ("auto", "none")):
        return {"tools": functions}
    if not tools or (choice.type == "tool" and all(tool["name"] != choice.name for tool in tools)):
        problem = "Invalid request: tool_choice: asks for a tool that is not in `tools`"
        raise RequestError(400, problem, param="tool_choice")
    chosen = {"any": "required", "tool": {"type": "function", "function": {"name": choice.name}}}
    return {
        "tools": functions,
        "tool_choice": chosen.get(choice.type, choice.type),
        "parallel_tool_calls": False if choice.disable_parallel_tool_use else None,
    }


def _as_chat_function(entry: Json, place: str) -> Json:
    if (kind := kind_of(entry)) not in ("", "custom"):
        problem = (
            f"Tools of type '{kind}' are not supported: only Anthropic runs or defines them. "
            "Offer a tool with an `input_schema`, which your client runs."
        )
        raise unsupported(place, problem)
    tool = validate_request(_Tool, entry, place)
    if tool.allowed_callers and "direct" not in tool.allowed_callers:
        raise unsupported(place, "`allowed_callers` must include 'direct': allroads runs no code.")
    examples = [f"Example input: {dumps(example).decode()}" for example in tool.input_examples]
    function: Json = {"name": tool.name, "parameters": tool.input_schema}
    if description := "\n".join(filter(None, (tool.description, *examples))):
        function["description"] = description
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function, **tool.mark}


_RESEND = "allroads stores no conversations. Send the whole of it in `messages`."
_NO_SUMMARIES = "allroads does not summarise a conversation. Shorten it in the client."
_REFUSED = {
    "container": "allroads runs no code. Offer a tool that your client runs.",
    "mcp_servers": "allroads calls no MCP servers. Offer their tools in `tools`.",
    "thread": _RESEND,
    "resumption": _RESEND,
    "compaction": _NO_SUMMARIES,
    "fallbacks": "the route chooses the models. List them in its `escalate_to`.",
}
_SAME_IN_CHAT = ("model", "max_tokens", "temperature", "top_p", "top_k", "stream", "allroads")
# The least thinking budget, in tokens, for each effort. litellm gives these efforts such budgets, so
# the model thinks no longer than the client allowed.
_LEAST_BUDGETS = {"high": 4096, "medium": 2048, "low": 0}
_LONGEST_USER = 64


class _Thinking(Fields):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, ge=1)
    display: str | None = None


class _Format(Fields):
    type: Literal["json_schema"]
    json_schema: Json = Field(alias="schema")


class _OutputConfig(Fields):
    effort: str | None = None
    format: _Format | None = None
    task_budget: Json | None = None


class _Metadata(Fields):
    user_id: str | None = None


class _ContextManagement(Fields):
    edits: Items[Json] = Field(default_factory=list)


class _Body(Fields):
    messages: Items[Turn] = Field(min_length=1)
    system: Blocks = Field(default_factory=list)
    model: str | None = None
    stream: bool = False
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop_sequences: Items[str] = Field(default_factory=list)
    tools: Items[Json] = Field(default_factory=list)
    tool_choice: _ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig = _OutputConfig()
    output_format: _Format | None = None
    metadata: _Metadata = _Metadata()
    cache_control: Json | None = None
    context_management: _ContextManagement | None = None
    service_tier: Literal["auto", "standard_only"] = "auto"
    speed: str = "standard"
    allroads: Json | None = None


class MessagesRequest:
    """A validated request: its `chat_body`, and the settings that decide how the reply is written."""

    def __init__(self, body: Json) -> None:
        asked = validate_request(_Body, body)
        _refuse_what_only_anthropic_does(body, asked)
        thinking = asked.thinking if asked.thinking and asked.thinking.type != "disabled" else None
        self.shows_thinking = thinking is not None and thinking.display != "omitted"
        self.needs_signatures = bool(thinking or asked.tools)
        self.stop_sequences = asked.stop_sequences
        self.manages_context = asked.context_management is not None
        self.chat_body: Json = {
            **constraints_in(body, _Body),
            **{name: getattr(asked, name) for name in _SAME_IN_CHAT},
            **_tool_parameters(asked.tools, asked.tool_choice),
            "messages": messages_from(asked.system, asked.messages, asked.cache_control),
            "stream_options": {"include_usage": True},
            "stop": asked.stop_sequences,
            "response_format": _response_format(asked.output_config.format or asked.output_format),
            "reasoning_effort": _reasoning_effort(asked.thinking, asked.output_config.effort),
            "user": _shortened_user_id(asked.metadata.user_id),
            "service_tier": "default" if asked.service_tier == "standard_only" else None,
        }


def _refuse_what_only_anthropic_does(body: Json, asked: _Body) -> None:
    def refuse(place: str, advice: str) -> None:
        raise unsupported(place, f"`{place}` is not supported: {advice}")

    for name, advice in _REFUSED.items():
        if body.get(name):
            refuse(name, advice)
    if asked.speed != "standard":
        refuse("speed", "set it in the model's `params`.")
    if asked.output_config.task_budget:
        refuse("output_config.task_budget", "use `max_tokens`.")
    # An edit that only clears old content is safe to skip. The reply then says that none was applied.
    for edit in asked.context_management.edits if asked.context_management else ():
        if not kind_of(edit).startswith("clear_"):
            problem = f"Context edits of type '{kind_of(edit)}' are not supported: {_NO_SUMMARIES}"
            raise unsupported("context_management", problem)


def _reasoning_effort(thinking: _Thinking | None, effort: str | None) -> str | None:
    """The `reasoning_effort` for a request's thinking settings, kept to the levels that all models know."""
    if thinking and thinking.type == "disabled":
        return None
    if thinking and thinking.budget_tokens:
        return next(level for level, least in _LEAST_BUDGETS.items() if thinking.budget_tokens >= least)
    if effort in ("xhigh", "max") or (thinking and not effort):
        return "high"
    return effort


def _response_format(form: _Format | None) -> Json | None:
    # The schema is not marked `strict`: OpenAI would then refuse optional fields, which Anthropic allows.
    described = form and {"name": "response", "schema": form.json_schema}
    return {"type": "json_schema", "json_schema": described} if described else None


def _shortened_user_id(user_id: str | None) -> str | None:
    """Hash an id that is longer than some providers allow, as Claude Code's is."""
    if user_id and len(user_id) > _LONGEST_USER:
        return hashlib.sha256(user_id.encode()).hexdigest()
    return user_id or None
