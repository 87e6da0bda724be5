"""`UpstreamError`, and the reading of each provider's error responses into it."""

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
_ACCOUNT_PROBLEMS = {401: "refused the API key", 402: "wants payment", 403: "refused the API key access"}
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
# This is stricter than `_MODERATION`, since errors about parameters also say "safety" or "violates".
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
    """A call to a model failed. `status` is the HTTP status that our own client should get."""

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
        """Whether the provider began work on the call, and so may charge for it."""
        self.is_moderation = is_moderation
        """Whether the provider refused the content. Such a call is not retried, rewritten or rerouted."""
        self.usage: Usage | None = None
        """The usage that the failed reply reported, if any."""


def bad_reply_error(problem: str) -> UpstreamError:
    """The error for a reply that is malformed or cut off."""
    return UpstreamError(502, problem, code="bad_upstream_reply", transient=True, may_be_billed=True)


def timeout_error(problem: str) -> UpstreamError:
    """The error for a reply that did not come in time."""
    return UpstreamError(504, problem, code="timeout", transient=True, may_be_billed=True)


def error_from_response(status: int, body: object, headers: Mapping[str, str]) -> UpstreamError:
    """Read an error response in any provider's format. With HTTP 200, the body's `code` is the status."""
    details = _error_object(body)
    code, param, message = details.get("code"), details.get("param"), _message_in(details) or f"HTTP {status}"
    came_with_200 = status == 200
    if came_with_200:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    # OpenRouter wraps the error of the provider that it called.
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        inner = _error_object(metadata["raw"])
        message = f"{message}: {_message_in(inner) or metadata['raw']}"
        code, param = inner.get("code") or code, inner.get("param") or param
    message = message[:_MAX_MESSAGE]
    code = _error_code(status, code, details.get("type"), message)
    if status in _ACCOUNT_PROBLEMS and code != FILTERED and (error := _account_error(status, message, code)):
        return error
    # A 5xx or a 429 that mentions moderation means that the filter is down, not that it refused.
    may_be_moderation = status in (400, 403, 422, 451) or (came_with_200 and status == 502)
    text = f"{code} {details.get('type')} {message}"
    if code == FILTERED or (
        may_be_moderation and code != CONTEXT_OVERFLOW and _SURELY_MODERATION.search(text)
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


def _error_object(body: object) -> Json:
    if isinstance(body, str) and body.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            body = loads(body.encode())
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": error} | body


def _message_in(details: Json) -> str:
    return str(details.get("message") or details.get("detail") or "")


def _error_code(status: int, code: object, kind: object, message: str) -> str | None:
    """The provider's error code or, if it has no useful one, the code that OpenAI's clients look for."""
    # Keep only a code that is one word. Codes are logged, and a sentence there may quote the prompt.
    provider_code = code if isinstance(code, str) and _CODE.fullmatch(code) else None
    if provider_code and not provider_code.isdigit() and provider_code != "invalid_request_error":
        return provider_code
    if status in (400, 413, 422, 500) and _OVERFLOW.search(f"{message} {kind}"):
        return CONTEXT_OVERFLOW
    if status == 403 and _MODERATION.search(message):
        return FILTERED
    return "insufficient_quota" if kind == "insufficient_quota" else provider_code


def _account_error(status: int, message: str, code: str | None) -> UpstreamError | None:
    """A 502 for a problem with our own key or account. None for a 403 about what the client sent."""
    text, problem = f"{message} {code}", f"{_ACCOUNT_PROBLEMS[status]} (HTTP {status})"
    # A message that mentions the key may quote it, so the client does not get that message.
    may_quote_key = status == 401 or _ABOUT_KEY.search(text)
    if status == 403 and (_MODERATION.search(text) or not (may_quote_key or _ABOUT_ACCOUNT.search(text))):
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
