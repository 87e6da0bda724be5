"""The models behind the proxy. Each kind takes and gives the JSON of OpenAI's chat API."""

from allroads.models.backend import Backend
from allroads.models.errors import UpstreamError

__all__ = ["Backend", "UpstreamError"]
