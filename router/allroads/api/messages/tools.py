"""Tools and the choice among them, as chat parameters."""

from typing import Literal

from pydantic import Field

from allroads.api.fields import Fields, kind_of, unsupported
from allroads.api.messages.content import Markable
from allroads.errors import RequestError
from allroads.schema import Items, Json, validate_request
from allroads.wire import dumps


class _Tool(Markable):
    name: str = Field(min_length=1)
    input_schema: Json
    description: str = ""
    strict: bool = False
    input_examples: Items[Json] = Field(default_factory=list)
    allowed_callers: Items[str] = Field(default_factory=list)


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False


def tool_parameters(tools: list[Json], choice: ToolChoice | None) -> Json:
    functions = [_function(tool, f"tools.{index}") for index, tool in enumerate(tools)]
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


def _function(entry: Json, place: str) -> Json:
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
