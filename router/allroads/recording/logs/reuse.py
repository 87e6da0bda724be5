"""Whether a logged reply can stand as the large model's, which saves buying it again."""

import re

from allroads.backends import UpstreamError
from allroads.backends.replies import parse_completion
from allroads.confidence.asked import function_of
from allroads.config import Config
from allroads.engine.request import token_limit
from allroads.recording.logs.checks import mark_in
from allroads.recording.logs.logged import Logged, with_extra_body
from allroads.schema import Json
from allroads.wire import as_number

# Four digits can name another model, as in deepseek-r1-0528.
_SNAPSHOT = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$|(?:(?<=^gpt-4)|(?<=-turbo))-[01]\d{3}$")
_WHOLE = (None, "stop", "tool_calls", "function_call")
# A model's other `params`, such as a region or an API version, do not change what it writes.
_CHANGE_REPLIES = {
    *("temperature", "top_p", "top_k", "min_p", "logit_bias", "stop", "response_format", "verbosity"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("reasoning", "reasoning_effort", "thinking", "chat_template_kwargs"),
}


def _bare(model: object) -> str:
    """Without its provider."""
    return str(model or "").rpartition("/")[2].strip().lower()


class LargeModel:
    def __init__(self, config: Config, name: str) -> None:
        settings = config.models[name]
        self.name = name
        self._model = _bare(settings.model)
        params = with_extra_body(settings.params)
        self._params = {name: params[name] for name in params.keys() & _CHANGE_REPLIES}
        self._others = {_bare(each.model) for each in config.models.values()} - {self._model}
        self._routes = set(map(_bare, config.routes))
        self._is_behind_gateway = bool(settings.base_url) or settings.model.startswith("litellm_proxy/")

    def reply_in(self, logged: Logged, request: Json) -> Json | None:
        """As a recording holds it. None unless it is whole, and this model wrote it as configured."""
        if self.other_author(logged) or mark_in(choices := logged.reply.get("choices")):
            return None
        if any(name not in request and logged.fields.get(name) != own for name, own in self._params.items()):
            return None
        # The usage of several choices is not that of one.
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
        if stated not in _WHOLE or may_be_cut or not is_readable:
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

    def other_author(self, logged: Logged) -> str | None:
        """What wrote the reply, unless this model did."""
        asked, alias = _bare(logged.body.get("model")), _bare(logged.alias)
        author = _bare(logged.reply.get("model")) or asked
        if "allroads" in logged.reply or self._routes & {author, asked, alias}:
            return "allroads"
        undated = _SNAPSHOT.sub("", author)
        if self._model in (author, undated) and author not in self._others:
            return None
        by_name = author == self.name.lower() or (self._is_behind_gateway and alias == self._model)
        if by_name and self._others.isdisjoint((author, undated)):
            return None
        return f"'{author}'" if author else "an unnamed model"
