"""Who is calling, and whether they may."""

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress

from fastapi import Request

from allroads.config import Config
from allroads.config.models import Secret
from allroads.config.server import ClientKey, ServerSettings
from allroads.engine import Caller, Engine
from allroads.errors import InputError, RequestError

_TAG_CHARS = 100


def engine_of(request: Request) -> Engine:
    engine: Engine = request.scope["engine"]
    return engine


def caller_of(request: Request) -> Caller:
    """Raises a 401 where keys are set and the request has none of them. The admin key is a client's too."""
    server, headers = engine_of(request).config.server, dict(request.headers.items())
    key: ClientKey | None = None
    if server.api_keys:
        presented = _presented(headers)
        # Every key is compared, so that the time taken does not tell which one matched.
        matches = [known for known in server.api_keys if _is(presented, known.key)]
        if not (matches or is_admin(server, headers)):
            problem = "Incorrect API key." if presented else "No API key. Send `Authorization: Bearer <key>`."
            raise RequestError(401, problem, code="invalid_api_key")
        key = matches[0] if matches else None
    elif _is_from_another_site(headers):
        raise RequestError(403, "Web pages on other sites may not use a proxy that has no API keys.")
    return Caller(request.scope["request_id"], key, headers, _tag(headers.get("x-allroads-tag")))


def is_admin(server: ServerSettings, headers: Mapping[str, str]) -> bool:
    return server.admin_key is not None and _is(_presented(headers), server.admin_key)


def check_exposure(config: Config, host: str) -> None:
    """Refuse to offer the upstreams' keys to a whole network by accident."""
    if not (is_loopback(host) or config.server.api_keys or config.server.allow_unauthenticated):
        raise InputError(
            f"anyone who can reach {host} could use your models. Set server.api_keys, or "
            "server.allow_unauthenticated: true if something else guards this address."
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _tag(header: str | None) -> str | None:
    if header is None:
        return None
    # The server reads headers as Latin-1, and curl and gateways send UTF-8.
    with suppress(UnicodeError):
        header = header.encode("latin-1").decode()
    return "".join(filter(str.isprintable, header[:_TAG_CHARS])).strip() or None


def _presented(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return (
        token.strip()
        if scheme.lower() == "bearer"
        else headers.get("x-api-key") or headers.get("api-key", "")
    )


def _is(presented: str, key: Secret) -> bool:
    return hmac.compare_digest(presented.encode(), key.get_secret_value().encode())


def _is_from_another_site(headers: Mapping[str, str]) -> bool:
    scheme, _, site = headers.get("origin", "").partition("://")
    return scheme in ("http", "https", "null") and site != headers.get("host") and "sec-fetch-site" in headers
