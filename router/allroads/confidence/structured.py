"""Tool calls and JSON replies as answers that can be compared letter for letter."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from allroads.schema import Json

_VALIDATION_SECONDS = 0.5
_CALL_OPENS = re.compile(r"[\s;)]*([\w.-]+)\(\s*")


def canonical_json(text: str, fields: Sequence[str]) -> str | None:
    """The reply, or its chosen fields (`a.b` reaches inside), in one spelling. None if it is not JSON."""
    try:
        value = json.loads(text, parse_float=_number)
        if fields:
            value = {name: _reach(value, name.split(".")) for name in fields}
            if all(found is None for found in value.values()):
                return None
        spelled = json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
        return spelled.encode(errors="backslashreplace").decode()
    except (ValueError, RecursionError):
        return None


def canonical_calls(calls: Sequence[Mapping[str, Any]], body: Json) -> str | None:
    """The calls by name and arguments, in any order. None if one is malformed or was never offered."""
    offered = [_named(tool).get("name") for tool in body.get("tools", ())]
    offered += [function.get("name") for function in body.get("functions", ())]
    spelled = []
    for call in calls:
        function = _named(call)
        name, arguments = function.get("name"), function.get("arguments") or "{}"
        if not isinstance(name, str) or (offered and name not in offered):
            return None
        if "custom" in call:
            arguments = json.dumps(function.get("input"))
        canonical = canonical_json(arguments if isinstance(arguments, str) else json.dumps(arguments), ())
        if canonical is None or not (canonical.startswith("{") or "custom" in call):
            return None
        spelled.append(f"{name}({canonical})")
    return "; ".join(sorted(spelled))


def stated_calls(text: str) -> str | None:
    """Calls as a person gives them: `name({…}); other({…})`, or the JSON of a message or of its calls."""
    calls: Any = []
    try:
        if text.lstrip().startswith(("{", "[")):
            given = json.loads(text)
            calls = given.get("tool_calls", [given]) if isinstance(given, dict) else given
        position = 0
        while opening := _CALL_OPENS.match(text, position):
            arguments, position = json.JSONDecoder().raw_decode(text, opening.end())
            calls.append({"name": opening[1], "arguments": arguments})
    except (ValueError, RecursionError):
        return None
    if not (calls and isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        return None
    return canonical_calls([{"function": call} if "name" in call else call for call in calls], {})


def _named(tool: Mapping[str, Any]) -> Json:
    inner = tool.get("function") or tool.get("custom")
    return inner if isinstance(inner, dict) and isinstance(inner.get("name"), str) else {}


def _reach(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def fits_schema(text: str, schema: Json) -> bool:
    """Whether JSON text is valid. A schema that is broken, remote or too slow to apply excludes nothing."""
    import regex
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    deadline = time.monotonic() + _VALIDATION_SECONDS

    def pattern(validator: Any, expression: str, value: Any, schema: Json) -> Iterator[ValidationError]:
        if isinstance(value, str) and not regex.search(expression, value, timeout=_VALIDATION_SECONDS):
            yield ValidationError("does not match the pattern")

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            if time.monotonic() > deadline:
                raise TimeoutError
            return check(*arguments)

        return run

    checks = {
        name: timed(check) for name, check in {**Draft202012Validator.VALIDATORS, "pattern": pattern}.items()
    }
    validator = validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]
    try:
        # An empty registry, or a `$ref` would have us fetch a URL of the client's choosing.
        return bool(validator(_bounded(schema), registry=Registry()).is_valid(json.loads(text)))
    except Exception:  # noqa: BLE001 - a malformed schema fails in whatever way its keyword happens to
        return True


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
