"""Thought signatures: opaque fields in a tool loop that only the model which wrote them accepts."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from allroads.backends.history import INSTRUCTING, SIGNATURE_FIELDS
from allroads.backends.replies import Choice
from allroads.schema import Json

# litellm also hides Gemini's signature in the call's id, after this mark.
_ID_MARK = "__thought__"
_REMEMBERED = 10_000


def is_signed(message: Json) -> bool:
    calls = message.get("tool_calls") or ()
    return any(_ID_MARK in str(call.get("id")) for call in calls) or any(
        _holds_signature(part.get(field)) for part in (message, *calls) for field in SIGNATURE_FIELDS
    )


def _holds_signature(value: object) -> bool:
    """Thinking that a client repeats with an empty signature is not signed."""
    if isinstance(value, list):
        return any(map(_holds_signature, value))
    return isinstance(value, dict) and (
        value.get("type") in ("redacted_thinking", "reasoning.encrypted")
        or any(
            own and ("signature" in key or "encrypted" in key or _holds_signature(own))
            for key, own in value.items()
        )
    )


def without_signatures(body: Json) -> Json:
    if not any(is_signed(message) for message in body["messages"] if message["role"] == "assistant"):
        return body
    return {**body, "messages": [_unsigned(message) for message in body["messages"]]}


def _unsigned(part: Json) -> Json:
    plain = {key: value for key, value in part.items() if key not in SIGNATURE_FIELDS}
    for key in ("id", "tool_call_id"):
        if isinstance(plain.get(key), str):
            plain[key] = plain[key].partition(_ID_MARK)[0]
    if "role" in plain and plain.get("tool_calls"):
        plain["tool_calls"] = [_unsigned(call) for call in plain["tool_calls"]]
    return plain


def open_loop(messages: list[Json]) -> Json | None:
    """The signed message whose tool results the conversation ends with, if it does."""
    roles = (message["role"] for message in reversed(messages) if message["role"] not in INSTRUCTING)
    if next(roles, None) != "tool":
        return None
    caller = next((message for message in reversed(messages) if message["role"] == "assistant"), None)
    return caller if caller and caller.get("tool_calls") and is_signed(caller) else None


class Signers:
    """Which model made the latest tool calls that this process served."""

    def __init__(self) -> None:
        self._by_call: OrderedDict[str, str] = OrderedDict()

    def remember(self, served: Choice, model: str | None) -> None:
        if served.tool_calls and model:
            self._by_call[_first_id(served.tool_calls)] = model
            if len(self._by_call) > _REMEMBERED:
                self._by_call.popitem(last=False)

    def of(self, message: Json) -> str | None:
        return self._by_call.get(_first_id(message["tool_calls"]))

    def for_signer(self, body: Json, model: str) -> Json:
        """Without what other models are known to have signed, as in a loop that was escalated midway."""
        messages, is_foreign = [], False
        for message in body["messages"]:
            if message["role"] == "assistant":
                is_foreign = bool(message.get("tool_calls")) and self.of(message) not in (None, model)
            messages.append(_unsigned(message) if is_foreign else message)
        return body | {"messages": messages}

    def is_own_loop(self, messages: list[Json], models: Sequence[str]) -> bool:
        """Whether the conversation is in a signed loop, and each of these models is its signer."""
        return (signed := open_loop(messages)) is not None and set(models) == {self.of(signed)}


def _first_id(calls: Sequence[Mapping[str, object]]) -> str:
    return str(calls[0].get("id"))[:200]
