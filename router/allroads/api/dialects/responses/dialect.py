"""The Responses API as a dialect of chat."""

from allroads.api.dialects.events import named_events
from allroads.api.dialects.responses.request import ResponsesRequest
from allroads.api.dialects.responses.writer import ResponsesWriter
from allroads.engine import Caller
from allroads.errors import RequestError
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_OWN_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}


class Responses:
    shows_thinking = True

    def __init__(self, body: Json, caller: Caller) -> None:
        asked = ResponsesRequest(body)
        self.chat_body = asked.chat_body
        self._writer = ResponsesWriter(f"resp_{caller.id}", asked)

    def check(self, reply: Completion) -> None: ...

    def whole(self, reply: Json) -> Json:
        return self._writer.whole(reply)

    def piece(self, chunk: Json) -> bytes:
        return named_events(self._writer.add(chunk))

    def ending(self, error: RequestError | None) -> bytes:
        return named_events(self._writer.fail(error) if error else self._writer.finish())

    def reword(self, error: RequestError) -> None:
        error.param = _OWN_NAMES.get(error.param or "", error.param)
