"""A Python program's arguments as a request, and many requests at once.

A Pydantic class as a `response_format`, and replies as its instances.
"""

import asyncio
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from allroads.confidence.compare.base import ParsedReply
from allroads.confidence.compare.kinds.json import find_json
from allroads.confidence.text.wrapping import split_thinking
from allroads.engine import Caller, Engine
from allroads.engine.request.parse import TAG_HEADER, plain_tag
from allroads.errors import InputError, RequestError
from allroads.schema import Json
from allroads.wire import loads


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
    return found[0] if not text.startswith('"') and (found := find_json(ParsedReply(text))) else text


if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam

Messages: TypeAlias = "str | Sequence[ChatCompletionMessageParam | ChatCompletionMessage | Json]"
Requests: TypeAlias = "Iterable[Messages | Mapping[str, Any]]"


class RouterRequest(NamedTuple):
    body: Json
    caller: Caller
    form: type[BaseModel] | None

    @classmethod
    def of(cls, arguments: Json, *, streams: bool = False) -> Self:
        """A copy as plain JSON, so that the caller may change its lists and pass an SDK's objects."""
        if arguments.get("stream") and not streams:
            raise RequestError(400, "For a streamed reply, call stream or astream.", param="stream")
        given = arguments | ({"stream": True} if streams else {})
        caller = _caller(given.pop("extra_headers", None) or {})
        if isinstance(given.get("messages"), str):
            given["messages"] = [{"role": "user", "content": given["messages"]}]
        if form := class_in(given):
            given["response_format"] = response_format(form)
        try:
            body = loads(json.dumps(given, default=partial(to_jsonable_python, exclude_none=True)).encode())
        except (PydanticSerializationError, ValueError, TypeError, RecursionError) as error:
            raise RequestError(400, f"The request is not JSON: {error}") from None
        # A reply's message may be sent back as it came.
        for message in body["messages"] if isinstance(body.get("messages"), list) else ():
            if isinstance(message, dict):
                message.pop("parsed", None)
        return cls(body, caller, form)

    async def send(self, engine: Engine) -> Json:
        return await engine.complete(self.body, self.caller)

    def finish(self, reply: Json) -> Json:
        """Not on the engine's loop, since a class's validators may do anything."""
        return with_parsed(reply, self.form)


class RequestBatch:
    """Each request ends as its reply or its error, in its own place."""

    def __init__(self, requests: Requests, shared: Json, concurrency: int) -> None:
        if isinstance(requests, str | Mapping):
            raise InputError("Give a list of requests, or call complete for one.")
        if concurrency < 1:
            raise InputError("concurrency should be 1 or more.")
        self._concurrency = concurrency
        self._requests: list[RouterRequest | RequestError] = []
        self._results: dict[int, Json | RequestError] = {}
        for each in requests:
            try:
                own = dict(each) if isinstance(each, Mapping) else {"messages": each}
                self._requests.append(RouterRequest.of(shared | own))
            except RequestError as error:
                self._requests.append(error)

    async def send(self, engine: Engine) -> None:
        waiting = (
            (place, each) for place, each in enumerate(self._requests) if isinstance(each, RouterRequest)
        )

        async def work() -> None:
            for place, request in waiting:
                try:
                    self._results[place] = await request.send(engine)
                except Exception as error:  # noqa: BLE001 - the other replies have been paid for
                    self._results[place] = _as_request_error(error)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._concurrency, len(self._requests))):
                group.create_task(work())

    def finish(self, cut_short: RequestError | None = None) -> list[Json | RequestError]:
        """`cut_short` is the error of those that had not ended."""
        finished: list[Json | RequestError] = []
        for place, request in enumerate(self._requests):
            result = request if isinstance(request, RequestError) else self._results.get(place, cut_short)
            assert result is not None
            if isinstance(request, RouterRequest) and isinstance(result, dict):
                try:
                    result = request.finish(result)
                except Exception as error:  # noqa: BLE001 - as above
                    result = _as_request_error(error)
            finished.append(result)
        return finished


def _caller(headers: object) -> Caller:
    if not (isinstance(headers, Mapping) and all(isinstance(x, str) for x in (*headers, *headers.values()))):
        raise RequestError(400, "extra_headers should map names to text.", param="extra_headers")
    named = {name.lower(): value for name, value in headers.items()}
    return Caller(headers=named, tag=plain_tag(named.get(TAG_HEADER, "")))


def _as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    wrapped = RequestError(500, f"The request failed: {error!r}")
    wrapped.__cause__ = error
    return wrapped
