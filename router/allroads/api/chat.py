"""`/v1/chat/completions`, `/v1/embeddings` and `/v1/models`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request, Response

from allroads.api.access import caller_of, engine_of
from allroads.api.transport import (
    EventStream,
    event,
    json_response,
    read_json,
    report_headers,
    while_connected,
)
from allroads.engine import Exchange
from allroads.errors import RequestError

_DONE = b"data: [DONE]\n\n"


async def chat_completions(request: Request) -> Response:
    engine, caller = engine_of(request), caller_of(request)
    exchange = engine.open(await read_json(request), caller)
    if exchange.request.stream:
        return EventStream(
            _events(exchange),
            lambda: early_headers(exchange),
            lambda error: event(error.body) + _DONE,
            engine.config.server.keep_alive_seconds,
        )
    async with while_connected(request.receive):
        reply = await exchange.complete()
    return json_response(reply, headers=report_headers(reply.get("allroads") or exchange.report))


def early_headers(exchange: Exchange) -> dict[str, str]:
    """What is known as a stream begins, which the cost of a live call is not."""
    report = exchange.report
    if report and report["action"] in ("escalate", "bypass"):
        report["cost_usd"] = None
    return report_headers(report)


async def _events(exchange: Exchange) -> AsyncGenerator[bytes]:
    async with aclosing(exchange.stream()) as chunks:
        async for chunk in chunks:
            yield event(chunk)
    yield _DONE


async def embeddings(request: Request) -> Response:
    caller = caller_of(request)
    body = await read_json(request)
    async with while_connected(request.receive):
        return json_response(await engine_of(request).embed(body, caller))


async def models(request: Request) -> Response:
    caller_of(request)
    config, created = engine_of(request).config, request.app.state.started
    listed = {
        name: {"id": name, "object": "model", "created": created, "owned_by": "allroads"}
        for name in (*config.routes, *config.models)
    }
    if (name := request.path_params.get("name")) is None:
        return json_response({"object": "list", "data": list(listed.values())})
    if found := listed.get(name) or listed.get(config.default_route or ""):
        return json_response(found | {"id": name})
    raise RequestError(404, f"The model '{name}' does not exist.", code="model_not_found", param="model")
