"""The models behind the proxy. Each kind takes and gives the JSON of OpenAI's chat API."""

from allroads.backends.base import Backend
from allroads.backends.faults import UpstreamError

__all__ = ["Backend", "UpstreamError"]
