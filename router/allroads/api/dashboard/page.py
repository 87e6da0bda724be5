"""Serving the page's static files. They hold no data, so they need no key."""

import asyncio
from functools import cache
from pathlib import Path

from fastapi import Request, Response

from allroads.errors import RequestError

# Not guessed from the system's table, which on Windows can call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


async def index(request: Request) -> Response:
    return await _file("index.html")


async def asset(request: Request) -> Response:
    return await _file(request.path_params["name"])


async def _file(name: str) -> Response:
    if (content := (await asyncio.to_thread(_files)).get(name)) is None:
        raise RequestError(404, "The dashboard has no such file.")
    return Response(content, headers=HEADERS, media_type=_TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("static")
    files = (file for file in folder.rglob("*") if file.suffix in _TYPES)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
