"""A LiteLLM custom provider that runs the engine in the gateway's process.

For the proxy, name `allroads.litellm_provider.handler` as a `custom_handler` and set ALLROADS_CONFIG.
"""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any

import httpx
import litellm
from litellm.types.utils import ModelResponseStream

from allroads.embedded.router import ConfigSource, Router
from allroads.embedded.runner import Runner
from allroads.engine.request.parse import TAG_HEADER
from allroads.errors import InputError, RequestError
from allroads.schema import Json

__all__ = ["Provider"]

_PROVIDER = "allroads"
_ERRORS = {
    400: litellm.BadRequestError,
    404: litellm.NotFoundError,
    429: litellm.RateLimitError,
    502: litellm.BadGatewayError,
    503: litellm.ServiceUnavailableError,
}


class _BilledRouter(Router):
    def _start(self) -> Runner:
        server = self._config.server.model_copy(update={"usage_cost": True})
        return Runner(self._config.model_copy(update={"server": server}), self._loop())

    def _loop(self) -> asyncio.AbstractEventLoop | None:
        return None


class _GuestRouter(_BilledRouter):
    """On the gateway's own loop, to which litellm binds its queue of spend logs and its connections."""

    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()


class Provider(litellm.CustomLLM):  # type: ignore[misc]
    """The model `allroads/NAME` is the route or model NAME of `config`, a path or a mapping.

    LiteLLM's `api_base` and `api_key` are never read: only the configuration names upstreams.
    """

    def __init__(self, config: ConfigSource) -> None:
        super().__init__()
        self._blocking = _BilledRouter(config)
        self._awaited = _GuestRouter(config)

    def completion(self, model: str, messages: list[Json], **call: Any) -> Any:
        with _as_litellm_errors(model):
            return _response(self._blocking.complete(messages, model, **_parameters(call)))

    async def acompletion(self, model: str, messages: list[Json], **call: Any) -> Any:
        with _as_litellm_errors(model):
            return _response(await self._awaited.acomplete(messages, model, **_parameters(call)))

    def streaming(self, model: str, messages: list[Json], **call: Any) -> Generator[Any]:
        with _as_litellm_errors(model):
            chunks = self._blocking.stream(messages, model, **_stream_parameters(call))
            with contextlib.closing(chunks):
                for chunk in chunks:
                    yield from _pieces(chunk)

    async def astreaming(self, model: str, messages: list[Json], **call: Any) -> AsyncGenerator[Any]:
        with _as_litellm_errors(model):
            chunks = self._awaited.astream(messages, model, **_stream_parameters(call))
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    for piece in _pieces(chunk):
                        yield piece


def __getattr__(name: str) -> Provider:
    """`handler` is made when LiteLLM asks for it, so that a wrong configuration stops the gateway's start."""
    if name != "handler":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if not (path := os.environ.get("ALLROADS_CONFIG")):
        raise InputError("Set ALLROADS_CONFIG to the path of allroads' configuration file.")
    handler = globals()[name] = Provider(path)
    return handler


def _parameters(call: Json) -> Json:
    """The engine keeps only the fields on its allow-list."""
    given = call["optional_params"]
    extra = given.get("extra_body")
    merged = {**extra, **given} if isinstance(extra, dict) else given
    kept = {key: value for key, value in merged.items() if key not in ("self", "model", "messages", "stream")}
    return kept | {"extra_headers": _headers(call)}


def _headers(call: Json) -> dict[str, str]:
    """The tag and the trace, from the gateway or else from its client. Others may hold its keys."""
    received = (call["litellm_params"].get("proxy_server_request") or {}).get("headers") or {}
    named = {
        name.lower(): str(value) for name, value in (*received.items(), *(call["headers"] or {}).items())
    }
    return {name: named[name] for name in (TAG_HEADER, "traceparent", "tracestate") if name in named}


def _stream_parameters(call: Json) -> Json:
    parameters = _parameters(call)
    if (parameters.get("n") or 1) != 1:
        raise RequestError(400, "LiteLLM streams only one choice from a custom provider.", param="n")
    # LiteLLM bills by the usage, and shows it only to a client that asked.
    return parameters | {"stream_options": {"include_usage": True}}


def _response(reply: Json) -> Any:
    for choice in reply["choices"]:
        _name_reasoning(choice["message"])
    response = litellm.ModelResponse(**reply)
    # Older releases read `usage.cost` from a stream alone, and would bill nothing here.
    if (cost := reply["usage"].get("cost")) is not None:
        response._hidden_params["additional_headers"] = {"llm_provider-x-litellm-response-cost": cost}
    return response


def _pieces(chunk: Json) -> Iterator[Any]:
    """LiteLLM's own chunk type carries any delta. Only its generic one carries fields past the finish."""
    empty = {"text": "", "is_finished": False, "finish_reason": "", "usage": None}
    if not chunk["choices"]:
        yield empty | {"usage": chunk["usage"]}
        return
    choice = chunk["choices"][0]
    if choice["delta"]:
        _name_reasoning(choice["delta"])
        head = {key: chunk[key] for key in ("id", "created", "model")}
        for index, delta in enumerate(_one_thing_each(choice["delta"])):
            own = {"delta": delta, "finish_reason": None} | ({"logprobs": None} if index else {})
            yield ModelResponseStream(**head, choices=[choice | own])
    if reason := choice["finish_reason"]:
        report = {"allroads": chunk["allroads"]} if "allroads" in chunk else None
        yield empty | {"is_finished": True, "finish_reason": reason, "provider_specific_fields": report}


def _one_thing_each(delta: Json) -> list[Json]:
    """Older releases give an Anthropic client only the first tool call of a chunk."""
    rest = {key: value for key, value in delta.items() if key != "tool_calls"}
    return [rest] * bool(rest) + [{"tool_calls": [call]} for call in delta.get("tool_calls") or ()]


def _name_reasoning(message: Json) -> None:
    if reasoning := message.pop("reasoning", None):
        message["reasoning_content"] = reasoning


@contextlib.contextmanager
def _as_litellm_errors(model: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        headers = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
        response = httpx.Response(error.status, headers=headers, request=httpx.Request("POST", "/"))
        details = {"message": error.message, "llm_provider": _PROVIDER, "model": model}
        kind = _ERRORS.get(error.status)
        raised = (
            kind(**details, response=response)
            if kind
            else litellm.APIError(status_code=error.status, **details)
        )
        # The gateway sends on the one, and its router reads the other to decide when to retry.
        raised.headers = raised.litellm_response_headers = headers
        raise raised from None
