"""Validates a value against a client's JSON Schema, within a time limit."""

import functools
import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from allroads.confidence.request_view import RequestView
from allroads.confidence.work_limit import stop_if_abandoned
from allroads.errors import RequestError
from allroads.schema import Json

_SECONDS = 0.5
_MOST_REPEATS = 100_000
_PIECE = re.compile(r"\{\s*0*(\d+)[\d,\s]{0,20}\}|\\.|\[(?:[^\]\\]|\\.){1,200}\]|.", re.DOTALL)
# Several threads validating at once would take so much of the GIL that the event loop would stall.
_ONE_AT_A_TIME = threading.Lock()
_deadline = ContextVar[float]("deadline")


def fits_schema(value: Any, schema: Json) -> bool:
    """Return whether a value is valid. Everything is valid under a malformed or remote schema.

    Raises `TimeoutError` if validation takes too long.
    """
    if not schema:
        return True
    from referencing import Registry

    validator = _validator_class()
    try:
        with _ONE_AT_A_TIME:
            stop_if_abandoned()
            _deadline.set(time.thread_time() + _SECONDS)
            # The registry is empty so that a `$ref` cannot make us fetch a URL of the client's choosing.
            return bool(validator(_without_untimed_keywords(schema), registry=Registry()).is_valid(value))
    except TimeoutError:
        raise
    except Exception:  # noqa: BLE001 - a malformed schema fails in whatever way its keyword happens to
        return True


def refuse_slow_patterns(request: RequestView) -> None:
    """Raise an HTTP 400 error if a schema has a `pattern` that would take too long to compile."""
    waiting: list[Any] = [request.schema, *request.tools.values()]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, dict):
            waiting += part.values()
            if isinstance(pattern := part.get("pattern"), str) and _expanded_length(pattern) > _MOST_REPEATS:
                problem = f"A schema's `pattern` repeats more than {_MOST_REPEATS:,} times in all."
                raise RequestError(400, problem, param="response_format" if request.schema else "tools")


def _expanded_length(pattern: str) -> int:
    """Estimate a pattern's length once its minimum repeat counts are expanded, as compiling it does."""
    sizes, last = [0], 0
    for piece in _PIECE.finditer(pattern) if len(pattern) <= _MOST_REPEATS and "{" in pattern else ():
        if piece[1]:
            added = last * (max(int(piece[1][:9]), 1) - 1)
            sizes[-1], last = sizes[-1] + added, last + added
        elif piece[0] == "(":
            sizes.append(0)
        else:
            last = sizes.pop() if piece[0] == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
        if sizes[-1] > _MOST_REPEATS:
            break
    return max(sum(sizes), len(pattern))


@functools.cache
def _validator_class() -> Any:
    """Build a validator class whose every keyword checks the deadline."""
    import regex
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(validator: Any, expression: str, value: Any, schema: Json) -> Iterator[ValidationError]:
        if _expanded_length(expression) > _MOST_REPEATS:
            raise TimeoutError
        if isinstance(value, str) and not regex.search(expression, value, timeout=_SECONDS):
            yield ValidationError("does not match the pattern")

    def unique_items(validator: Any, is_on: bool, value: Any, schema: Json) -> Iterator[ValidationError]:
        # jsonschema's own check compares every pair of items, in one step that no time limit can interrupt.
        if is_on and isinstance(value, list):
            spelled = {json.dumps(item, sort_keys=True) for item in value}
            if len(spelled) < len(value):
                yield ValidationError("has an item twice")

    def with_deadline(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            if time.thread_time() > _deadline.get():
                raise TimeoutError
            return check(*arguments)

        return run

    checks = {**Draft202012Validator.VALIDATORS, "pattern": pattern, "uniqueItems": unique_items}
    return validators.extend(
        Draft202012Validator, {name: with_deadline(check) for name, check in checks.items()}
    )  # type: ignore[no-untyped-call]


def _without_untimed_keywords(schema: Any) -> Any:
    """Remove or reorder the keywords through which jsonschema could escape the time limit."""
    if isinstance(schema, list):
        return [_without_untimed_keywords(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    skipped = {"$schema"} if isinstance(schema.get("$schema"), str) else set()
    if "patternProperties" in schema:
        skipped |= {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    # Put the "unevaluated…" keywords last. They walk the schema again with no time limit, which is safe only
    # once the other keywords have finished in time.
    keys = sorted(schema.keys() - skipped, key=lambda key: (key.startswith("unevaluated"), key))
    return {key: _without_untimed_keywords(schema[key]) for key in keys}
