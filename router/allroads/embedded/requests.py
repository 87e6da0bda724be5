"""Turning the arguments of a `Router` call into requests for the engine, singly or as a batch."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from allroads.embedded.structured_output import class_in, response_format, with_parsed
from allroads.engine import Caller, Engine
from allroads.engine.request.parse import TAG_HEADER, plain_tag
from allroads.errors import InputError, RequestError
from allroads.schema import Json
from allroads.wire import loads

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam

Messages: TypeAlias = "str | Sequence[ChatCompletionMessageParam | ChatCompletionMessage | Json]"
Requests: TypeAlias = "Iterable[Messages | Mapping[str, Any]]"


class RouterRequest(NamedTuple):
    """One request from a Python program."""

    body: Json
    caller: Caller
    output_class: type[BaseModel] | None

    @classmethod
    def of(cls, arguments: Json, *, streams: bool = False) -> Self:
        """Copy the arguments as plain JSON, so the caller may reuse its lists and pass SDK objects."""
        if arguments.get("stream") and not streams:
            raise RequestError(400, "For a streamed reply, call stream or astream.", param="stream")
        given = arguments | ({"stream": True} if streams else {})
        caller = _caller(given.pop("extra_headers", None) or {})
        if isinstance(given.get("messages"), str):
            given["messages"] = [{"role": "user", "content": given["messages"]}]
        if output_class := class_in(given):
            given["response_format"] = response_format(output_class)
        try:
            body = loads(json.dumps(given, default=partial(to_jsonable_python, exclude_none=True)).encode())
        except (PydanticSerializationError, ValueError, TypeError, RecursionError) as error:
            raise RequestError(400, f"The request is not JSON: {error}") from None
        # A reply's message may be sent back as it came.
        for message in body["messages"] if isinstance(body.get("messages"), list) else ():
            if isinstance(message, dict):
                message.pop("parsed", None)
        return cls(body, caller, output_class)

    async def send(self, engine: Engine) -> Json:
        return await engine.complete(self.body, self.caller)

    def finish(self, reply: Json) -> Json:
        """Parse structured output. Call it off the engine's loop, since a class's validators may block."""
        return with_parsed(reply, self.output_class)


class RequestBatch:
    """Many requests, sent a few at a time. Each ends as a reply or an error, and the order is kept."""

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
        """Return the results. Requests that had not ended get the error `cut_short`."""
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
