"""Error responses: in Anthropic's format on Anthropic's paths, and in OpenAI's on all others."""

import math

from fastapi import Response
from starlette.types import Scope

from allroads.api.transport import json_response
from allroads.errors import RequestError
from allroads.logs import log
from allroads.models import UpstreamError
from allroads.schema import Json

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    431: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def is_anthropic_path(path: str) -> bool:
    """Whether a path is the Messages API's, even if a wrong base_url has put something before it."""
    return "/v1/messages" in path


def error_body(error: RequestError, path: str, request_id: str | None) -> Json:
    """The JSON for an error, in the format of the API at `path`."""
    return anthropic_error(error, request_id) if is_anthropic_path(path) else error.body


def anthropic_error(error: RequestError, request_id: str | None) -> Json:
    """The JSON for an error in Anthropic's format."""
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # Anthropic's errors have no code, so its clients look for this prefix before they shorten a history.
    prefix = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    details = {"type": kind, "message": prefix + error.message, "code": error.code, "param": error.param}
    return {"type": "error", "error": details, "request_id": request_id}


def error_response(error: RequestError, scope: Scope) -> Response:
    """The response for an error, with the headers that tell a client whether and when to retry."""
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    if error.status == 408:
        headers["connection"] = "close"
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    # Tell the SDKs not to retry what we have retried. They would draw all the samples twice more.
    was_retried = isinstance(error, UpstreamError) and error.retry_after is None
    if was_retried or error.code in ("insufficient_quota", "loop_detected"):
        headers["x-should-retry"] = "false"
    return json_response(error_body(error, scope["path"], scope["request_id"]), error.status, headers)


def as_request_error(error: Exception) -> RequestError:
    """The error to show the client. An unexpected one is logged, and replaced by a plain 500."""
    if isinstance(error, RequestError):
        return error
    log.error("request failed", exc_info=error)
    return RequestError(
        500, "allroads failed on this request. Its log has the cause, under the x-request-id."
    )
