"""Calling the models behind the proxy. Every call takes and returns the JSON of OpenAI's chat API.

Start at `upstream.py`: an `Upstream` is one configured model. It is put together from these parts:

- `clients/` sends one call, over HTTP, through litellm or in this process. `backend.py` is its interface.
- `compat/` adapts a request to a provider's quirks.
- `replies/` checks and parses what comes back, and `errors.py` does the same for failures.
- `limits.py` has retries, the circuit breaker, the concurrency limit and estimates of a call's size.
- `price_table.py` finds a model's price.
"""

from allroads.models.backend import Backend
from allroads.models.errors import UpstreamError

__all__ = ["Backend", "UpstreamError"]
