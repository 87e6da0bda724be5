"""A Pydantic class as a `response_format`, and replies as its instances."""

import re

from pydantic import BaseModel, PydanticUserError, ValidationError

from allroads.confidence.comparers.json import find_json
from allroads.confidence.comparers.reply import Reply
from allroads.confidence.replies import split_thinking
from allroads.errors import RequestError
from allroads.schema import Json


class UnparsedError(RequestError):
    """It keeps the `reply`, which has been paid for."""

    def __init__(self, problem: str, reply: Json) -> None:
        super().__init__(502, problem, code="unparsed_reply", param="response_format")
        self.reply = reply


def class_in(parameters: Json) -> type[BaseModel] | None:
    form = parameters.get("response_format")
    return form if isinstance(form, type) and issubclass(form, BaseModel) else None


def response_format(form: type[BaseModel]) -> Json:
    """The strict schema that OpenAI's SDK would send. The first call blocks, to import it."""
    from openai import pydantic_function_tool

    try:
        schema = pydantic_function_tool(form)["function"]["parameters"]
    except PydanticUserError as error:
        problem = f"{form.__name__} has no JSON schema: {error.message}"
        raise RequestError(400, problem, param="response_format") from None
    name = re.sub(r"[^\w-]", "_", form.__name__, flags=re.ASCII)[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": True}}


def with_parsed(reply: Json, form: type[BaseModel] | None) -> Json:
    """Each message gains `parsed`, which is None for a refusal or a tool call."""
    if form is None:
        return reply
    for choice in reply["choices"]:
        message = choice["message"]
        message["parsed"] = None
        if not (message.get("refusal") or message.get("tool_calls")):
            try:
                message["parsed"] = form.model_validate_json(_json_in(message["content"] or ""))
            except ValidationError as error:
                first = error.errors()[0]
                why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
                why = "it was cut off by the token limit" if choice["finish_reason"] == "length" else why
                raise UnparsedError(f"The reply is no {form.__name__}: {why}", reply) from error
    return reply


def _json_in(content: str) -> str:
    """As the samples were read: a model may think aloud first, or fence its JSON."""
    text = split_thinking(content)[1].strip()
    return found[0] if not text.startswith('"') and (found := find_json(Reply(text))) else text
