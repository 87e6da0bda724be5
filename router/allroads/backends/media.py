"""The addresses in a request's images and files, which litellm may fetch from this process."""

import asyncio
import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from allroads.backends.faults import UpstreamError
from allroads.schema import Json

_MOST_HOSTS = 20


async def refuse_private_addresses(body: Json) -> None:
    """litellm checks redirects itself, but not every provider's code goes through its check."""
    contents = (message.get("content") for message in body.get("messages", ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    hosts = {host for part in parts if part.get("type") != "text" for host in _hosts(part)}
    if len(hosts) > _MOST_HOSTS:
        raise UpstreamError(
            400, f"images and files may come from at most {_MOST_HOSTS} hosts", param="messages"
        )
    for host in hosts:
        if not host or await _is_private(host):
            problem = "an image or a file is not at a public address. Send it as a data: URL."
            raise UpstreamError(400, problem, code="invalid_image_url", param="messages")


def _hosts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _hosts(item)
    elif isinstance(value, str) and value.lstrip()[:8].lower().startswith(("http://", "https://", "file:")):
        try:
            yield urlsplit(value.strip()).hostname or ""
        except ValueError:
            yield ""


async def _is_private(host: str) -> bool:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None)
    except (OSError, UnicodeError):
        # What has no address here cannot be fetched from here, though the provider may know it.
        return False
    return not all(ipaddress.ip_address(address[4][0]).is_global for address in found)
