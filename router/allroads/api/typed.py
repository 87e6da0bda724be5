"""Routes whose bodies FastAPI validates and documents, behind our own keys and limits."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Message

from allroads.api.transport import read_json
from allroads.engine import Caller
from allroads.wire import dumps

_AS_JSON = [(b"content-type", b"application/json")]


def guarded_router(admit: Callable[[Request], Caller | None]) -> APIRouter:
    """`admit` raises for a caller who may not use the routes. Handlers find its result in `state.caller`."""

    class GuardedRoute(APIRoute):
        """FastAPI alone would read a body of any size before any check, and insist on its type."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handler = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                request.state.caller = admit(request)
                return await handler(await _read_ahead(request) if request.method == "POST" else request)

            return guarded

    return APIRouter(route_class=GuardedRoute)


async def _read_ahead(request: Request) -> Request:
    unread: list[Message] = [
        {"type": "http.request", "body": dumps(await read_json(request, request.state.caller))}
    ]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request({**request.scope, "headers": _AS_JSON}, receive)
