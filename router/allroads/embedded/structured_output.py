"""A Pydantic class as a request's `response_format`, and replies parsed into its instances."""

import re

from pydantic import BaseModel, PydanticUserError, ValidationError

from allroads.confidence.compare.base import ParsedReply
from allroads.confidence.compare.kinds.json import find_json
from allroads.confidence.text.wrapping import split_thinking
from allroads.errors import RequestError
from allroads.schema import Json


class UnparsedError(RequestError):
    """A reply did not fit the class. It has been paid for, so it is kept as `reply`."""

    def __init__(self, problem: str, reply: Json) -> None:
        super().__init__(502, problem, code="unparsed_reply", param="response_format")
        self.reply = reply


def class_in(parameters: Json) -> type[BaseModel] | None:
    """The Pydantic class in a request's `response_format`, if that is one."""
    output_class = parameters.get("response_format")
    return output_class if isinstance(output_class, type) and issubclass(output_class, BaseModel) else None


def response_format(output_class: type[BaseModel]) -> Json:
    """The strict JSON schema that OpenAI's SDK would send. The first call blocks, to import the SDK."""
    from openai import pydantic_function_tool

    try:
        schema = pydantic_function_tool(output_class)["function"]["parameters"]
    except PydanticUserError as error:
        problem = f"{output_class.__name__} has no JSON schema: {error.message}"
        raise RequestError(400, problem, param="response_format") from None
    name = re.sub(r"[^\w-]", "_", output_class.__name__, flags=re.ASCII)[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": True}}


def with_parsed(reply: Json, output_class: type[BaseModel] | None) -> Json:
    """Add `parsed` to each message: an instance of the class, or None for a refusal or a tool call."""
    if output_class is None:
        return reply
    for choice in reply["choices"]:
        message = choice["message"]
        message["parsed"] = None
        if not (message.get("refusal") or message.get("tool_calls")):
            try:
                message["parsed"] = output_class.model_validate_json(_json_in(message["content"] or ""))
            except ValidationError as error:
                first = error.errors()[0]
                why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
                why = "it was cut off by the token limit" if choice["finish_reason"] == "length" else why
                raise UnparsedError(f"The reply is no {output_class.__name__}: {why}", reply) from error
    return reply


def _json_in(content: str) -> str:
    """Find a reply's JSON as the engine does, after any thinking and inside any code fence."""
    text = split_thinking(content)[1].strip()
    return found[0] if not text.startswith('"') and (found := find_json(ParsedReply(text))) else text
