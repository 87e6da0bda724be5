"""The Messages API as a dialect of chat."""

from fastapi import Request, Response

from allroads.api.access import engine_of
from allroads.api.dialects.events import named_events
from allroads.api.dialects.messages.request import MessagesRequest
from allroads.api.dialects.messages.writer import MessagesWriter, check_calls
from allroads.api.transport import admitted, anthropic_error, json_response
from allroads.engine import Caller
from allroads.errors import RequestError
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_OWN_NAMES = {
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "response_format": "output_config.format",
    "reasoning_effort": "thinking",
    "user": "metadata.user_id",
}


class Messages:
    def __init__(self, body: Json, caller: Caller) -> None:
        asked = MessagesRequest(body)
        self.chat_body, self.shows_thinking = asked.chat_body, asked.shows_thinking
        if self.chat_body["max_tokens"] is None:
            raise RequestError(400, "Invalid request: max_tokens: is required", param="max_tokens")
        self._request_id = caller.id
        self._writer = MessagesWriter(f"msg_{caller.id}", asked)

    def check(self, reply: Completion) -> None:
        check_calls(reply.first)

    def whole(self, reply: Json) -> Json:
        return self._writer.whole(reply)

    def piece(self, chunk: Json) -> bytes:
        return named_events(self._writer.add(chunk))

    def ending(self, error: RequestError | None) -> bytes:
        return named_events([anthropic_error(error, self._request_id)] if error else self._writer.finish())

    def reword(self, error: RequestError) -> None:
        error.param = _OWN_NAMES.get(error.param or "", error.param)


async def count_tokens(request: Request) -> Response:
    """The estimate that routing goes by. No model is called, as it is not yet known which will answer."""
    caller, asked = await admitted(request, lambda body, _: MessagesRequest(body))
    checked = engine_of(request).open(asked.chat_body, caller).context.request
    return json_response({"input_tokens": checked.prompt_tokens})
