"""Every provider that litellm knows. It takes seconds to import, so it loads only for these."""

import asyncio
import contextlib
import functools
import json
import os
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from allroads.backends.base import Backend, Headers
from allroads.backends.constraints import OF_SERVERS
from allroads.backends.faults import UpstreamError, fault_from
from allroads.backends.media import refuse_private_addresses
from allroads.config.models import ModelSettings
from allroads.errors import InputError
from allroads.schema import Json
from allroads.wire import loads

# litellm would drop these in silence where a provider lacks them, and the reply would not be what was asked.
_NEVER_DROPPED = frozenset(("response_format", "tools", "logit_bias"))


@functools.cache
def _import_litellm() -> Any:
    # Otherwise importing it fetches a model table from the network and reads `.env`.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import litellm

    litellm.suppress_debug_info = True
    return litellm


def check_provider(model: str) -> None:
    """Raise unless litellm can tell who serves this model."""
    litellm = _import_litellm()
    try:
        litellm.get_llm_provider(model)
    except litellm.BadRequestError:
        raise InputError(
            f"no provider is known for '{model}'. Give the base_url of its server, or write "
            "provider/model (such as groq/llama-3.3-70b-versatile), or local/ and a Hugging Face name."
        ) from None


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - litellm's errors share no base of their own
        status = getattr(error, "status_code", None)
        response = getattr(error, "response", None)
        headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None) or {}
        fault = fault_from(status if isinstance(status, int) else 502, _as_received(error), headers)
        fault.may_be_billed = _broke_off(error)
        raise fault from None


def _as_received(error: BaseException) -> object:
    """The provider's own error, which litellm rewords. It is among the causes, or quoted in the message."""
    # Some of its messages end in a traceback.
    message = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    received: object = message
    with contextlib.suppress(ValueError):
        quoted = json.JSONDecoder().raw_decode(message, message.index("{"))[0]
        received = quoted if quoted.keys() & {"error", "message", "detail"} else message
    cause = error.__context__
    while cause:
        if isinstance(body := getattr(cause, "body", None), dict | list) and body:
            received = body
        cause = cause.__context__
    return received


def _broke_off(error: BaseException | None) -> bool:
    """Whether the call was sent and its reply lost, which litellm tells only by an error's causes."""
    import httpx

    while error and not isinstance(error, httpx.ReadError | httpx.ReadTimeout | httpx.RemoteProtocolError):
        error = error.__context__
    return error is not None


class ProviderBackend(Backend):
    def __init__(self, settings: ModelSettings, timeout_seconds: float) -> None:
        self._model = settings.model
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._litellm: Any = None
        self._dropped = settings.drop_params
        self._untaken: frozenset[str] = frozenset()
        self._fixed = {
            "model": settings.model,
            "api_key": settings.api_key.get_secret_value() if settings.api_key else None,
            "timeout": timeout_seconds,
            # Retries are ours alone, or they would multiply.
            "num_retries": 0,
            "max_retries": 0,
            "drop_params": True,
            # Inside a LiteLLM gateway, the request as a whole is logged and billed already.
            "no-log": True,
        }

    async def warm(self) -> None:
        await asyncio.to_thread(check_provider, self._model)
        self._litellm = _import_litellm()
        model, provider, *_ = self._litellm.get_llm_provider(self._model)
        if taken := self._litellm.get_supported_openai_params(model, provider):
            self._untaken = _NEVER_DROPPED.difference(taken, self._dropped)

    async def _arguments(self, body: Json, headers: Headers) -> Json:
        if self._litellm is None:
            try:
                await self.warm()
            except InputError as error:
                raise UpstreamError(502, str(error)) from None
        await refuse_private_addresses(body)
        if dropped := self._untaken.intersection(body):
            name = min(dropped)
            raise UpstreamError(
                400, f"its provider does not take `{name}`", code="unsupported_parameter", param=name
            )
        if extra := {name: body[name] for name in OF_SERVERS.intersection(body)}:
            body = {key: value for key, value in body.items() if key not in extra}
            body["extra_body"] = body.get("extra_body", {}) | extra
        return {**body, **self._fixed, "extra_headers": {**headers, **self._headers}}

    async def complete(self, body: Json, headers: Headers) -> Json:
        arguments = await self._arguments(body, headers)
        with _translated_errors():
            return _as_json(await self._litellm.acompletion(**arguments))

    async def embed(self, body: Json, headers: Headers) -> Json:
        arguments = await self._arguments(body, headers)
        with _translated_errors():
            return _as_json(await self._litellm.aembedding(**arguments))

    async def stream(self, body: Json, headers: Headers) -> AsyncGenerator[Json]:
        arguments = await self._arguments(body, headers)
        with _translated_errors():
            chunks = await self._litellm.acompletion(**arguments, stream=True)
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    yield _with_own_ending(_as_json(chunk), getattr(chunks, "received_finish_reason", None))


def _with_own_ending(chunk: Json, reason: object) -> Json:
    """In a stream too, litellm says "stop" for what it has no word for. Only its wrapper keeps the truth."""
    for choice in chunk.get("choices", ()):
        if reason and choice.get("finish_reason"):
            choice["provider_specific_fields"] = {"native_finish_reason": reason} | choice.get(
                "provider_specific_fields", {}
            )
    return chunk


def _as_json(reply: Any) -> Json:
    data: Json = loads(json.dumps(reply.model_dump(exclude_none=True, warnings=False), default=str).encode())
    return data
