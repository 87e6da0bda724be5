"""Who is calling and whether they may: client keys, the admin key, and checks on browsers."""

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi import Request

from allroads.config import Config
from allroads.config.models import Secret
from allroads.config.server import ClientKey, ServerSettings
from allroads.engine import Caller, Engine
from allroads.engine.request.parse import TAG_HEADER, sanitise_tag
from allroads.errors import InputError, RequestError


def engine_of(request: Request) -> Engine:
    """The engine that serves this request."""
    engine: Engine = request.scope["engine"]
    return engine


def caller_of(request: Request) -> Caller:
    """Identify the client. Raises a 401 if keys are set and it has neither one of them nor the admin key."""
    server, headers = engine_of(request).config.server, dict(request.headers.items())
    key: ClientKey | None = None
    if server.api_keys:
        presented = _presented_key(headers)
        # Every key is compared, so that the time taken does not tell which one matched.
        matches = [known for known in server.api_keys if _key_matches(presented, known.key)]
        if not (matches or is_admin(server, headers)):
            problem = "Incorrect API key." if presented else "No API key. Send `Authorization: Bearer <key>`."
            raise RequestError(401, problem, code="invalid_api_key")
        key = matches[0] if matches else None
    else:
        _refuse_other_sites(request)
    return Caller(request.scope["request_id"], key, headers, _decode_tag(headers.get(TAG_HEADER)))


def require_operator(request: Request) -> None:
    """Raise unless the caller may see figures that cover every client, such as spend."""
    server = engine_of(request).config.server
    if server.admin_key and not is_admin(server, request.headers):
        raise RequestError(401, "This needs the key in server.admin_key.", code="admin_key_needed")
    if server.api_keys and not server.admin_key:
        problem = "This covers every client, so a client's key does not open it. Set server.admin_key."
        raise RequestError(403, problem, code="admin_key_not_set")
    if not server.admin_key:
        _refuse_other_sites(request)


def require_admin(request: Request) -> None:
    """Raise unless the caller may see the dashboard's data. With no keys set, only this machine may."""
    server, headers = engine_of(request).config.server, request.headers
    is_local = _host_header_is_local(headers) and bool(request.client and is_loopback(request.client.host))
    if not (server.admin_key or server.api_keys or is_local):
        problem = (
            "With no key set, the dashboard answers only this machine, at localhost. Set server.admin_key."
        )
        raise RequestError(403, problem, code="admin_key_not_set")
    require_operator(request)
    # These checks stop other sites: a form cannot send JSON, and a script would need our CORS headers.
    is_json = headers.get("content-type", "").lower().startswith("application/json")
    is_from_elsewhere = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if not server.admin_key and (is_from_elsewhere or (request.method == "POST" and not is_json)):
        raise RequestError(403, "Only the dashboard's own page may ask for this.", code="cross_site")


def is_admin(server: ServerSettings, headers: Mapping[str, str]) -> bool:
    return server.admin_key is not None and _key_matches(_presented_key(headers), server.admin_key)


def check_exposure(config: Config, host: str) -> None:
    """Refuse to listen on a public address without keys, unless the config explicitly allows it."""
    if not (is_loopback(host) or config.server.api_keys or config.server.allow_unauthenticated):
        raise InputError(
            f"anyone who can reach {host} could use your models. Set server.api_keys, or "
            "server.allow_unauthenticated: true if something else guards this address."
        )


@lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _decode_tag(header: str | None) -> str | None:
    if header is None:
        return None
    # Starlette decodes headers as Latin-1, but curl and gateways send UTF-8, so decode it again.
    with suppress(UnicodeError):
        header = header.encode("latin-1").decode()
    return sanitise_tag(header)


def _presented_key(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    return headers.get("x-api-key") or headers.get("api-key", "")


def _key_matches(presented: str, key: Secret) -> bool:
    return hmac.compare_digest(presented.encode(), key.get_secret_value().encode())


def _refuse_other_sites(request: Request) -> None:
    """Refuse requests from other sites' pages, which could otherwise use a proxy that has no keys."""
    headers, server = request.headers, engine_of(request).config.server
    scheme, _, site = headers.get("origin", "").partition("://")
    is_a_page = scheme in ("http", "https", "null")
    if is_a_page and site != headers.get("host"):
        problem = "Pages on other sites may not use a proxy that has no keys."
        raise RequestError(403, problem, code="cross_site")
    is_loopback_only = not server.allow_unauthenticated and is_loopback(request.scope["bound_to"])
    # Against DNS rebinding: a site that points its own name at our address is same-origin to a browser, and
    # only the Host header shows it. A name with no dot, such as a container's, cannot be a public site.
    must_be_local = is_a_page or (is_loopback_only and "." in headers.get("host", ""))
    if must_be_local and not _host_header_is_local(headers):
        problem = (
            "With no keys, the proxy answers only at localhost or a loopback address. Set server.api_keys."
        )
        raise RequestError(403, problem, code="cross_site")


def _host_header_is_local(headers: Mapping[str, str]) -> bool:
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return False
    return is_loopback(host)
