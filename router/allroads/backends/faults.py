"""The many ways in which upstreams fail, as one error."""

import email.utils
import math
import time
from collections.abc import Mapping

from allroads.errors import RequestError
from allroads.usage import Usage

_TRANSIENT = {408, 409, 429, 498, 500, 502, 503, 504, 529}
_OUR_CREDENTIALS = {401: "refused the API key", 402: "wants payment", 403: "refused the API key access"}
_PASSED_ON = {400, 404, 413, 422, 429, 500, 502, 503, 504, 508}
_TRANSLATED = {408: 504, 498: 503, 529: 503}
_MAX_MESSAGE = 1000


class UpstreamError(RequestError):
    """A call failed. `status` is the one that our own client should get."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
        transient: bool = False,
        may_be_billed: bool = False,
    ) -> None:
        super().__init__(status, message, code=code, param=param, retry_after=retry_after)
        self.transient = transient
        """Whether the same call might work a moment later."""
        self.may_be_billed = may_be_billed
        """The model took the call, and did not refuse it."""
        self.usage: Usage | None = None
        """What the failed reply said that it used."""


def broken(problem: str) -> UpstreamError:
    return UpstreamError(502, problem, code="bad_upstream_reply", transient=True, may_be_billed=True)


def timed_out(problem: str) -> UpstreamError:
    return UpstreamError(504, problem, code="timeout", transient=True, may_be_billed=True)


def fault_from(status: int, body: object, headers: Mapping[str, str]) -> UpstreamError:
    """Read an error in any provider's shape. Under HTTP 200, the body's own code is the status."""
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error") or body if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {"message": error}
    code, param = details.get("code"), details.get("param")
    if status == 200:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    if status in _OUR_CREDENTIALS:
        # The client's key is not at fault, and the upstream's message may quote ours.
        return UpstreamError(502, f"{_OUR_CREDENTIALS[status]} (HTTP {status})", code="upstream_credentials")
    message = details.get("message") or details.get("detail") or f"HTTP {status}"
    return UpstreamError(
        status if status in _PASSED_ON else _TRANSLATED.get(status, 502),
        str(message)[:_MAX_MESSAGE],
        code=code[:100] if isinstance(code, str) else None,
        param=param if isinstance(param, str) else None,
        retry_after=_retry_after(headers),
        transient=status in _TRANSIENT
        and headers.get("x-should-retry") != "false"
        and code != "insufficient_quota",
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    stated = headers.get("retry-after", "").strip()
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif stated[:1].isalpha():
            seconds = email.utils.parsedate_to_datetime(stated).timestamp() - time.time()
        else:
            seconds = float(stated)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None
