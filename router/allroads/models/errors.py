"""The many ways in which upstreams fail, as one error."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping

from allroads.errors import RequestError
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import loads

CONTEXT_OVERFLOW, FILTERED, INTERRUPTED = "context_length_exceeded", "content_filter", "reply_interrupted"

_TRANSIENT = {408, 409, 429, 498, 500, 502, 503, 504, 529}
_OUR_CREDENTIALS = {401: "refused the API key", 402: "wants payment", 403: "refused the API key access"}
_PASSED_ON = {400, 403, 404, 413, 422, 429, 500, 502, 503, 504, 508}
_TRANSLATED = {408: 504, 498: 503, 529: 503}
_MAX_MESSAGE = 1000
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_OVERFLOW = re.compile(
    r"(maximum|max|model's) context|context.(length|window|size|limit)|(prompt|input) is too long"
    r"|input token count.{0,40}exceeds|maximum (prompt|model) length",
    re.I,
)
_MODERATION = re.compile(r"moderat|flagged|content.?(policy|filter|management)|guardrail|safety|violat", re.I)
# Under any other status than 403, words such as "safety" and "violates" are also said of parameters.
_SURELY_MODERATION = re.compile(
    r"moderation|flagged|content.?(policy|filter|management|exists risk)"
    r"|(usage|responsible.?ai|cyber|bio).?polic|policy.violation"
    r"|safety (system|filter|polic|reason)|blocked.{0,30}(guardrail|safety)|guardrail.{0,30}(block|interven)"
    r"|(inappropriate|prohibited|unsafe|sensitive).content|data.inspection",
    re.I,
)
_ABOUT_KEY = re.compile(r"key|token|credential|auth", re.I)
_ABOUT_ACCOUNT = re.compile(
    r"access|permission|forbidden|account|credit|billing|region|country|^HTTP 403", re.I
)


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
        is_moderation: bool = False,
    ) -> None:
        super().__init__(status, message, code=code, param=param, retry_after=retry_after)
        self.transient = transient
        """Whether the same call might work a moment later."""
        self.may_be_billed = may_be_billed
        """The model took the call, and did not refuse it."""
        self.is_moderation = is_moderation
        """The provider refused the content. No retry, rewording or other model may get round that."""
        self.usage: Usage | None = None
        """What the failed reply said that it used."""


def bad_reply_error(problem: str) -> UpstreamError:
    return UpstreamError(502, problem, code="bad_upstream_reply", transient=True, may_be_billed=True)


def timeout_error(problem: str) -> UpstreamError:
    return UpstreamError(504, problem, code="timeout", transient=True, may_be_billed=True)


def error_from_response(status: int, body: object, headers: Mapping[str, str]) -> UpstreamError:
    """Read an error in any provider's shape. Under HTTP 200, the body's own code is the status."""
    details = _details(body)
    code, param, message = details.get("code"), details.get("param"), _reason(details) or f"HTTP {status}"
    is_in_a_reply = status == 200
    if is_in_a_reply:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    # OpenRouter wraps the error of the provider that it called.
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        inner = _details(metadata["raw"])
        message = f"{message}: {_reason(inner) or metadata['raw']}"
        code, param = inner.get("code") or code, inner.get("param") or param
    message = message[:_MAX_MESSAGE]
    code = _code(status, code, details.get("type"), message)
    if status in _OUR_CREDENTIALS and code != FILTERED and (fault := _of_our_account(status, message, code)):
        return fault
    # A 5xx or a 429 that speaks of moderation is an outage of the filter.
    may_be_moderation = status in (400, 403, 422, 451) or (is_in_a_reply and status == 502)
    said = f"{code} {details.get('type')} {message}"
    if code == FILTERED or (
        may_be_moderation and code != CONTEXT_OVERFLOW and _SURELY_MODERATION.search(said)
    ):
        status = status if status in (400, 422) else 403
        return UpstreamError(status, message, code=code or FILTERED, is_moderation=True)
    return UpstreamError(
        status if status in _PASSED_ON else _TRANSLATED.get(status, 502),
        message,
        code=code,
        param=param if isinstance(param, str) else None,
        retry_after=_retry_after(headers),
        transient=status in _TRANSIENT
        and headers.get("x-should-retry") != "false"
        and code not in ("insufficient_quota", CONTEXT_OVERFLOW),
    )


def _details(body: object) -> Json:
    if isinstance(body, str) and body.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            body = loads(body.encode())
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": error} | body


def _reason(details: Json) -> str:
    return str(details.get("message") or details.get("detail") or "")


def _code(status: int, code: object, kind: object, message: str) -> str | None:
    """The upstream's own. Where it has none that says anything, the one that OpenAI's clients look for."""
    # A code is logged, and some servers put a sentence there, which may quote the prompt.
    own = code if isinstance(code, str) and _CODE.fullmatch(code) else None
    if own and not own.isdigit() and own != "invalid_request_error":
        return own
    if status in (400, 413, 422, 500) and _OVERFLOW.search(f"{message} {kind}"):
        return CONTEXT_OVERFLOW
    if status == 403 and _MODERATION.search(message):
        return FILTERED
    return "insufficient_quota" if kind == "insufficient_quota" else own


def _of_our_account(status: int, message: str, code: str | None) -> UpstreamError | None:
    """The client's key is not at fault. A 403 may instead be about what the client sent."""
    said, problem = f"{message} {code}", f"{_OUR_CREDENTIALS[status]} (HTTP {status})"
    # A message that speaks of the key may quote it.
    may_quote_key = status == 401 or _ABOUT_KEY.search(said)
    if status == 403 and (_MODERATION.search(said) or not (may_quote_key or _ABOUT_ACCOUNT.search(said))):
        return None
    return UpstreamError(
        502, problem if may_quote_key else f"{problem}: {message}", code="upstream_credentials"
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
