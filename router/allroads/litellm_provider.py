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
from allroads.embedded.runner import EngineRunner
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


class _CostReportingRouter(Router):
    """A router whose replies always have `usage.cost`, which LiteLLM bills by."""

    def _start(self) -> EngineRunner:
        server = self._config.server.model_copy(update={"usage_cost": True})
        return EngineRunner(self._config.model_copy(update={"server": server}), self._loop())

    def _loop(self) -> asyncio.AbstractEventLoop | None:
        return None


class _GatewayLoopRouter(_CostReportingRouter):
    """A router on the gateway's own event loop, to which litellm binds its spend logs and connections."""

    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()


class Provider(litellm.CustomLLM):  # type: ignore[misc]
    """The model `allroads/NAME` is the route or model NAME of `config`, a path or a mapping.

    LiteLLM's `api_base` and `api_key` are never read: only the configuration names upstreams.
    """

    def __init__(self, config: ConfigSource) -> None:
        super().__init__()
        self._blocking = _CostReportingRouter(config)
        self._awaited = _GatewayLoopRouter(config)

    def completion(self, model: str, messages: list[Json], **call: Any) -> Any:
        with _as_litellm_errors(model):
            return _as_litellm_response(self._blocking.complete(messages, model, **_chat_parameters(call)))

    async def acompletion(self, model: str, messages: list[Json], **call: Any) -> Any:
        with _as_litellm_errors(model):
            return _as_litellm_response(
                await self._awaited.acomplete(messages, model, **_chat_parameters(call))
            )

    def streaming(self, model: str, messages: list[Json], **call: Any) -> Generator[Any]:
        with _as_litellm_errors(model):
            chunks = self._blocking.stream(messages, model, **_stream_parameters(call))
            with contextlib.closing(chunks):
                for chunk in chunks:
                    yield from _litellm_chunks(chunk)

    async def astreaming(self, model: str, messages: list[Json], **call: Any) -> AsyncGenerator[Any]:
        with _as_litellm_errors(model):
            chunks = self._awaited.astream(messages, model, **_stream_parameters(call))
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    for piece in _litellm_chunks(chunk):
                        yield piece


def __getattr__(name: str) -> Provider:
    """Create `handler` when LiteLLM first asks for it, so that a bad config stops the gateway's start."""
    if name != "handler":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if not (path := os.environ.get("ALLROADS_CONFIG")):
        raise InputError("Set ALLROADS_CONFIG to the path of allroads' configuration file.")
    handler = globals()[name] = Provider(path)
    return handler


def _chat_parameters(call: Json) -> Json:
    """A LiteLLM call's chat parameters. Unknown ones may stay, since the engine drops them."""
    given = call["optional_params"]
    extra = given.get("extra_body")
    merged = {**extra, **given} if isinstance(extra, dict) else given
    kept = {key: value for key, value in merged.items() if key not in ("self", "model", "messages", "stream")}
    return kept | {"extra_headers": _headers_to_forward(call)}


def _headers_to_forward(call: Json) -> dict[str, str]:
    """The tag and trace headers, from the gateway or else its client. The others may hold its keys."""
    received = (call["litellm_params"].get("proxy_server_request") or {}).get("headers") or {}
    named = {
        name.lower(): str(value) for name, value in (*received.items(), *(call["headers"] or {}).items())
    }
    return {name: named[name] for name in (TAG_HEADER, "traceparent", "tracestate") if name in named}


def _stream_parameters(call: Json) -> Json:
    parameters = _chat_parameters(call)
    if (parameters.get("n") or 1) != 1:
        raise RequestError(400, "LiteLLM streams only one choice from a custom provider.", param="n")
    # Always ask for the usage: LiteLLM bills by it, and shows it only to a client that asked.
    return parameters | {"stream_options": {"include_usage": True}}


def _as_litellm_response(reply: Json) -> Any:
    for choice in reply["choices"]:
        _rename_reasoning(choice["message"])
    response = litellm.ModelResponse(**reply)
    # Older LiteLLM releases read `usage.cost` only from a stream, so a whole reply also gives its cost
    # in this header.
    if (cost := reply["usage"].get("cost")) is not None:
        response._hidden_params["additional_headers"] = {"llm_provider-x-litellm-response-cost": cost}
    return response


def _litellm_chunks(chunk: Json) -> Iterator[Any]:
    """Convert a chunk. LiteLLM's chunk class holds any delta, but only a plain dict keeps final fields."""
    empty = {"text": "", "is_finished": False, "finish_reason": "", "usage": None}
    if not chunk["choices"]:
        yield empty | {"usage": chunk["usage"]}
        return
    choice = chunk["choices"][0]
    if choice["delta"]:
        _rename_reasoning(choice["delta"])
        head = {key: chunk[key] for key in ("id", "created", "model")}
        for index, delta in enumerate(_split_tool_calls(choice["delta"])):
            own = {"delta": delta, "finish_reason": None} | ({"logprobs": None} if index else {})
            yield ModelResponseStream(**head, choices=[choice | own])
    if reason := choice["finish_reason"]:
        report = {"allroads": chunk["allroads"]} if "allroads" in chunk else None
        yield empty | {"is_finished": True, "finish_reason": reason, "provider_specific_fields": report}


def _split_tool_calls(delta: Json) -> list[Json]:
    """Give each tool call its own delta: older releases pass an Anthropic client only a chunk's first."""
    rest = {key: value for key, value in delta.items() if key != "tool_calls"}
    return [rest] * bool(rest) + [{"tool_calls": [call]} for call in delta.get("tool_calls") or ()]


def _rename_reasoning(message: Json) -> None:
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
        # The gateway sends `headers` to its client. LiteLLM's router reads `litellm_response_headers` to
        # decide when to retry.
        raised.headers = raised.litellm_response_headers = headers
        raise raised from None
