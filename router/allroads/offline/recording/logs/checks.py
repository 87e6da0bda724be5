"""Checks a logged call of any format: whether its request is complete, and its reply can be reused."""

import re
import string

from allroads.confidence.request_view import function_of
from allroads.config import Config
from allroads.engine.request.parse import ChatRequest, prompt_parts, token_limit
from allroads.errors import RequestError
from allroads.models import UpstreamError
from allroads.models.replies.parse import parse_completion
from allroads.offline.recording.format import with_parsed_numbers
from allroads.offline.recording.logs.logged import (
    LoggedCall,
    SkipError,
    SkipReason,
    object_in,
    with_extra_body,
)
from allroads.schema import Json
from allroads.usage import read_usage
from allroads.wire import as_number, dumps

_OMISSION_MARKERS = {
    b"litellm_truncated": SkipReason.CUT,
    b"truncated by litellm": SkipReason.CUT,
    b"<truncated due to size": SkipReason.CUT,
    b"redacted-by-litellm": SkipReason.REDACTED,
    b"<fully masked due to failed mask function>": SkipReason.REDACTED,
    b"@@@langfuseMedia:": SkipReason.NO_MEDIA,
    b"[base64_data truncated": SkipReason.NO_MEDIA,
    b"[image omitted]": SkipReason.NO_MEDIA,
    b"[audio omitted]": SkipReason.NO_MEDIA,
    b"[file omitted]": SkipReason.NO_MEDIA,
    b"<helicone-asset-id": SkipReason.NO_MEDIA,
}
# These fields say where and how a call was sent, and are no part of what was asked.
_TRANSPORT = {"model", "stream", "stream_options"}
# These fields are not sent: the calls are not made for the logged end user, and each asks for one reply.
_WITHHELD = {"user", "safety_identifier", "prompt_cache_key", "n"}
_PARTS = {"text", "refusal", "image_url", "input_audio", "file", "video_url"}
_LETTERS_AND_SPACE = f"{string.ascii_letters} ".encode()
_TEMPLATE_TOKENS, _MESSAGE_TOKENS, _TOOLS_TOKENS = 80, 8, 700


def _omission_in(value: object) -> SkipReason | None:
    """Why the value is incomplete, if it holds a marker that a logger leaves where it removed something."""
    text = dumps(value)
    return next((reason for mark, reason in _OMISSION_MARKERS.items() if mark in text), None)


def check_request(logged: LoggedCall) -> tuple[ChatRequest, list[str]]:
    """Returns the request to send, and the names of the logged fields that it leaves out.

    Raises `SkipError` if the request is incomplete or invalid.
    """
    given = {
        name: value for name, value in with_parsed_numbers(logged.fields).items() if name not in _TRANSPORT
    }
    body = {name: value for name, value in given.items() if name not in _WITHHELD}
    if reason := _omission_in(body.get("messages")):
        raise SkipError(reason)
    body["messages"] = _normalised_messages(body)
    try:
        request = ChatRequest(body)
    except RequestError as error:
        raise SkipError(_omission_in(body) or f"allroads would refuse its `{error.param}`") from None
    if reason := _omission_in({name: value for name, value in request.body.items() if name != "messages"}):
        raise SkipError(reason)
    if not _has_chat_completions_shape(request.body):
        raise SkipError(SkipReason.OTHER_SHAPE)
    _check_complete(request, logged)
    dropped = given.keys() - request.body.keys() - {"system"} - ({"n"} if given.get("n") == 1 else set())
    return request, sorted(name for name in dropped if given[name] not in (None, "", [], {}))


def _normalised_messages(body: Json) -> list[Json]:
    if "messages" not in body:
        raise SkipError(SkipReason.NOT_CHAT)
    if not (turns := body["messages"]):
        raise SkipError(SkipReason.NO_CONTENT)
    if not isinstance(turns, list):
        raise SkipError(SkipReason.DAMAGED)
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    # Empty fields are dropped: SDKs log every field that was not set, and strict servers refuse those.
    return system + [
        {name: value for name, value in turn.items() if value not in (None, []) or name == "content"}
        | {"role": turn["role"].strip().lower()}
        for turn in turns
    ]


def _has_chat_completions_shape(body: Json) -> bool:
    turns = body["messages"]
    parts = (part for turn in turns if isinstance(turn.get("content"), list) for part in turn["content"])
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    return (
        all(part.get("type") in _PARTS for part in parts)
        and all(map(function_of, [*calls, *body.get("tools", ())]))
        and all("tool_call_id" in turn for turn in turns if turn["role"] == "tool")
        and all(turn.keys() & {"content", "tool_calls", "function_call", "audio"} for turn in turns)
    )


def _check_complete(request: ChatRequest, logged: LoggedCall) -> None:
    """Skips a request whose reply shows that the model was given more than was logged."""
    replies = [object_in(choice.get("message")) for choice in logged.reply.get("choices") or ()]
    # A request may omit the tools that earlier turns called, so those calls count only in a partial log.
    turns = [*replies, *(request.messages if logged.may_be_partial else ())]
    if not request.asked.offers_tools and any(
        each.get("tool_calls") or each.get("function_call") for each in turns
    ):
        raise SkipError(SkipReason.NO_TOOLS)
    if logged.may_be_partial and not request.images:
        usage = read_usage(logged.reply.get("usage"))
        if usage and usage.prompt > _token_upper_bound(request):
            raise SkipError(SkipReason.INCOMPLETE)


def _token_upper_bound(request: ChatRequest) -> int:
    """A generous count of prompt tokens: one for three Latin letters, and one for every other byte."""
    text = "".join(prompt_parts(request.body)).encode() + dumps(request.body.get("response_format"))
    others = len(text.translate(None, _LETTERS_AND_SPACE))
    for_tools = _TOOLS_TOKENS * request.asked.offers_tools
    added = _TEMPLATE_TOKENS + _MESSAGE_TOKENS * len(request.messages) + for_tools
    return others + (len(text) - others) // 3 + added


# A suffix such as -0613 counts as a date only for OpenAI's models: deepseek-r1-0528 is a model of its own.
_DATE_SUFFIX = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$|(?:(?<=^gpt-4)|(?<=-turbo))-[01]\d{3}$")
_COMPLETE_ENDINGS = (None, "stop", "tool_calls", "function_call")
# A model's other `params`, such as a region or an API version, do not change what it writes.
_PARAMS_THAT_CHANGE_REPLIES = {
    *("temperature", "top_p", "top_k", "min_p", "logit_bias", "stop", "response_format", "verbosity"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("reasoning", "reasoning_effort", "thinking", "chat_template_kwargs"),
}


def _name_without_provider(model: object) -> str:
    """A model's name without its provider."""
    return str(model or "").rpartition("/")[2].strip().lower()


class ReplyReuse:
    """Decides whether a logged reply can be recorded as the large model's, which saves buying it again."""

    def __init__(self, config: Config, name: str) -> None:
        settings = config.models[name]
        self.name = name
        self._model = _name_without_provider(settings.model)
        params = with_extra_body(settings.params)
        self._params = {name: params[name] for name in params.keys() & _PARAMS_THAT_CHANGE_REPLIES}
        self._others = {_name_without_provider(each.model) for each in config.models.values()} - {self._model}
        self._routes = set(map(_name_without_provider, config.routes))
        self._is_behind_gateway = bool(settings.base_url) or settings.model.startswith("litellm_proxy/")

    def reply_in(self, logged: LoggedCall, request: Json) -> Json | None:
        """The reply in the recording's format, if it is complete and this model wrote it as configured."""
        if self.other_author(logged) or _omission_in(choices := logged.reply.get("choices")):
            return None
        if any(name not in request and logged.fields.get(name) != own for name, own in self._params.items()):
            return None
        # Only a reply with one choice is reused, since the token counts cover all choices together.
        if not isinstance(choices, list) or len(choices) != 1 or as_number(logged.body.get("n") or 1) != 1:
            return None
        stated = choices[0].get("finish_reason")
        try:
            reply = parse_completion(dict(logged.reply), self.name)
        except UpstreamError:
            return None
        choice, usage, limit = reply.first, reply.usage, token_limit(request)
        may_be_cut = stated is None and limit and (usage.estimated or usage.completion >= limit)
        is_readable = all(map(function_of, choice.tool_calls)) and (
            choice.content.strip() or choice.tool_calls
        )
        if stated not in _COMPLETE_ENDINGS or may_be_cut or not is_readable:
            return None
        counts = {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_written,
        }
        return {
            "model": self.name,
            "text": choice.content,
            "reasoning": choice.reasoning,
            "tool_calls": list(choice.tool_calls),
            "finish_reason": choice.finish_reason,
            **({} if usage.estimated else counts),
        }

    def other_author(self, logged: LoggedCall) -> str | None:
        """Names what wrote the reply, for a message. None if the large model did."""
        asked, alias = _name_without_provider(logged.body.get("model")), _name_without_provider(logged.alias)
        author = _name_without_provider(logged.reply.get("model")) or asked
        if "allroads" in logged.reply or self._routes & {author, asked, alias}:
            return "allroads"
        undated = _DATE_SUFFIX.sub("", author)
        if self._model in (author, undated) and author not in self._others:
            return None
        by_name = author == self.name.lower() or (self._is_behind_gateway and alias == self._model)
        if by_name and self._others.isdisjoint((author, undated)):
            return None
        return f"'{author}'" if author else "an unnamed model"
