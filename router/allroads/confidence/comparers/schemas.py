"""Checking a value against a client's JSON Schema, within a time limit."""

import functools
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from allroads.schema import Json

_SECONDS = 0.5
_deadline = ContextVar[float]("deadline")


def fits(value: Any, schema: Json) -> bool:
    """A malformed or remote schema excludes nothing. Raises `TimeoutError` if it is too slow to apply."""
    if not schema:
        return True
    from referencing import Registry

    validator = _validator()
    _deadline.set(time.thread_time() + _SECONDS)
    try:
        # An empty registry, or a `$ref` would have us fetch a URL of the client's choosing.
        return bool(validator(_bounded(schema), registry=Registry()).is_valid(value))
    except TimeoutError:
        raise
    except Exception:  # noqa: BLE001 - a malformed schema fails in whatever way its keyword happens to
        return True


@functools.cache
def _validator() -> Any:
    import regex
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(validator: Any, expression: str, value: Any, schema: Json) -> Iterator[ValidationError]:
        if isinstance(value, str) and not regex.search(expression, value, timeout=_SECONDS):
            yield ValidationError("does not match the pattern")

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            if time.thread_time() > _deadline.get():
                raise TimeoutError
            return check(*arguments)

        return run

    checks = {**Draft202012Validator.VALIDATORS, "pattern": pattern}
    return validators.extend(Draft202012Validator, {name: timed(check) for name, check in checks.items()})  # type: ignore[no-untyped-call]


def _bounded(schema: Any) -> Any:
    """Without the keywords through which jsonschema would escape the time limit."""
    if isinstance(schema, list):
        return [_bounded(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    skipped = {"$schema"} if isinstance(schema.get("$schema"), str) else set()
    if "patternProperties" in schema:
        skipped |= {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    return {key: _bounded(value) for key, value in schema.items() if key not in skipped}
