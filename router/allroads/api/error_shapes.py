"""An error's body: Anthropic's shape on Anthropic's paths, and OpenAI's on all others."""

from allroads.errors import RequestError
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


def is_anthropic(path: str) -> bool:
    """Also where a wrong base_url has put something before the path."""
    return "/v1/messages" in path


def error_body(error: RequestError, path: str, request_id: str | None) -> Json:
    return anthropic_error(error, request_id) if is_anthropic(path) else error.body


def anthropic_error(error: RequestError, request_id: str | None) -> Json:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # Anthropic's errors have no code, so its clients look for these words before they shorten a history.
    opening = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    told = {"type": kind, "message": opening + error.message, "code": error.code, "param": error.param}
    return {"type": "error", "error": told, "request_id": request_id}
