"""Who may see the dashboard's data, which covers every client's requests."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from fastapi import Request

from allroads.api.access import engine_of, is_admin, is_loopback
from allroads.errors import RequestError


def require_admin(request: Request) -> None:
    server, headers = engine_of(request).config.server, request.headers
    if server.admin_key:
        if not is_admin(server, headers):
            raise RequestError(
                401, "The dashboard needs the key in server.admin_key.", code="admin_key_needed"
            )
    elif server.api_keys:
        problem = (
            "The dashboard shows every client's requests, so a client's key does not open it. "
            "Set server.admin_key in the config."
        )
        raise RequestError(403, problem, code="admin_key_not_set")
    # A site that points its own name at 127.0.0.1 is same-origin to a browser. Only the name betrays it.
    elif is_loopback(request.app.state.host) and not _names_this_machine(headers.get("host", "")):
        problem = (
            "With no key set, the dashboard answers only at localhost or a loopback address. "
            "Set server.admin_key to open it under another name."
        )
        raise RequestError(403, problem, code="admin_key_not_set")
    elif _is_cross_site(request.method, headers):
        raise RequestError(403, "Only the dashboard's own page may ask for this.", code="cross_site")


def _names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _is_cross_site(method: str, headers: Mapping[str, str]) -> bool:
    # A form on another site cannot send JSON, and its script may not without our consent.
    if method == "POST" and not headers.get("content-type", "").lower().startswith("application/json"):
        return True
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
