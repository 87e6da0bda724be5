"""Thought signatures: opaque fields in a tool loop that only the model which wrote them accepts."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from allroads.models.compat.messages import INSTRUCTING, SIGNATURE_FIELDS
from allroads.models.replies.parse import Choice
from allroads.schema import Json

# litellm appends Gemini's signature to a tool call's id, after this separator.
_ID_MARK = "__thought__"
_REMEMBERED = 10_000


def is_signed(message: Json) -> bool:
    return any(_signatures(message))


def _signatures(message: Json) -> Iterator[str]:
    calls = message.get("tool_calls") or ()
    yield from filter(None, (str(call.get("id")).partition(_ID_MARK)[2] for call in calls))
    for part in (message, *calls):
        for field in SIGNATURE_FIELDS:
            yield from _signatures_in(part.get(field))


def _signatures_in(value: object) -> Iterator[str]:
    """Find the signatures in a field. An empty one, as some clients send back with thinking, is none."""
    if isinstance(value, list):
        for item in value:
            yield from _signatures_in(item)
    elif isinstance(value, dict):
        if value.get("type") in ("redacted_thinking", "reasoning.encrypted"):
            yield str(value.get("data"))
        for key, inner in value.items():
            if inner and ("signature" in key or "encrypted" in key):
                yield from map(str, inner if isinstance(inner, list) else [inner])
            else:
                yield from _signatures_in(inner)


def without_signatures(body: Json) -> Json:
    """Remove every signature from a request, so that any model accepts it."""
    if not any(is_signed(message) for message in body["messages"] if message["role"] == "assistant"):
        return body
    return {**body, "messages": [_strip_signatures(message) for message in body["messages"]]}


def _strip_signatures(part: Json) -> Json:
    stripped = {key: value for key, value in part.items() if key not in SIGNATURE_FIELDS}
    for key in ("id", "tool_call_id"):
        if isinstance(stripped.get(key), str):
            stripped[key] = stripped[key].partition(_ID_MARK)[0]
    if "role" in stripped and stripped.get("tool_calls"):
        stripped["tool_calls"] = [_strip_signatures(call) for call in stripped["tool_calls"]]
    return stripped


def unfinished_signed_call(messages: list[Json]) -> Json | None:
    """If the conversation ends with the results of signed tool calls, return the message with those calls."""
    roles = (message["role"] for message in reversed(messages) if message["role"] not in INSTRUCTING)
    if next(roles, None) != "tool":
        return None
    last_turn = next((message for message in reversed(messages) if message["role"] == "assistant"), None)
    return last_turn if last_turn and last_turn.get("tool_calls") and is_signed(last_turn) else None


class Signers:
    """Which model wrote each of the latest signatures that this process served with tool calls.

    A call's id would not do as the key, since some servers give every conversation the same ones.
    """

    def __init__(self) -> None:
        self._by_hash: OrderedDict[int, str] = OrderedDict()

    def remember(self, served: Sequence[Choice], model: str) -> None:
        for choice in served:
            for signature in _signatures(choice.raw["message"]) if choice.tool_calls else ():
                self._by_hash[hash(signature)] = model
        while len(self._by_hash) > _REMEMBERED:
            self._by_hash.popitem(last=False)

    def signer_of(self, message: Json) -> str | None:
        """The model that signed a message, if this process knows."""
        return next(filter(None, map(self._by_hash.get, map(hash, _signatures(message)))), None)

    def without_foreign_signatures(self, body: Json, model: str) -> Json:
        """Remove the signatures of other models from a request, as after a loop that was escalated midway."""
        messages, is_foreign = [], False
        for message in body["messages"]:
            if message["role"] == "assistant":
                is_foreign = bool(message.get("tool_calls")) and self.signer_of(message) not in (None, model)
            messages.append(_strip_signatures(message) if is_foreign else message)
        return body | {"messages": messages}

    def is_loop_signed_by(self, messages: list[Json], models: Sequence[str]) -> bool:
        """Whether the conversation is in a signed loop, and each of these models is its signer."""
        return (signed := unfinished_signed_call(messages)) is not None and set(models) == {
            self.signer_of(signed)
        }
