"""Every error that allroads raises on purpose."""

import importlib.util
from typing import Any


class AllroadsError(Exception):
    """A fault whose message is meant for the user, with no traceback."""


class InputError(AllroadsError, ValueError):
    """A configuration, file or argument is wrong. The message says where."""


class MissingExtraError(AllroadsError):
    """A feature needs an optional part of the install."""


class RequestError(AllroadsError):
    """A request cannot be answered. Over HTTP it becomes an OpenAI-shaped error with this status."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after

    @property
    def body(self) -> dict[str, Any]:
        """The error in the shape of OpenAI's error responses."""
        kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
        kind = "server_error" if self.status >= 500 else kinds.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def require_extra(extra: str, module: str, feature: str) -> None:
    """Check that `module` is installed, without the cost of importing it."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f'{feature} needs the "{extra}" extra. In your clone of allroads, run: pip install ".[{extra}]"'
        )


def refuse_newer(what: str, version: object, newest: int) -> None:
    """Raise if stored data has a newer format than we know, since we might misread it without noticing."""
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{what} has format version {version}, and this allroads reads up to {newest}. Upgrade allroads."
        )
