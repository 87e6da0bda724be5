"""What each upstream refuses: known from its name, set in the config, or learned from its errors."""

import copy
import re

from allroads.backends.constraints import stricter
from allroads.backends.faults import UpstreamError
from allroads.config.models import ModelSettings
from allroads.schema import Json

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")

# Searched for in "<base_url> <model>". Each gives the parameters to drop and the token limit's name.
_PROFILES: tuple[tuple[str, tuple[str, ...], str | None], ...] = (
    (r"[ /]o[134](-|$)", ("temperature", "top_p"), "max_completion_tokens"),
    (r"[ /]gpt-5", (), "max_completion_tokens"),
    (r":11434/|//api\.together\.", (), "max_tokens"),
    (r"//api\.groq\.com/", ("presence_penalty",), None),
)

# A reply is still the one that the client asked for without these.
_DISPENSABLE = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stream_options",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "reasoning_effort",
)
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|only the default|deprecated|unknown|unrecogni[sz]ed|not permitted",
    re.IGNORECASE,
)
_ABOUT_N = re.compile(r"(?<![\\\w])n\b|\bchoices?\b|candidate|n_cmpl")


class Quirks:
    def __init__(self, settings: ModelSettings) -> None:
        self.native_n = settings.native_n or settings.kind == "local"
        self.takes_logprobs: bool | None = False if "logprobs" in settings.drop_params else None
        """None until a call has shown it. It governs only what we ask for, never what a client does."""
        self._defaults = settings.params
        self._dropped = frozenset(settings.drop_params)
        self._token_limit: str | None = settings.token_limit_param
        for pattern, dropped, token_limit in _PROFILES:
            if re.search(pattern, f"{settings.base_url}/ {settings.model}"):
                self._dropped |= set(dropped)
                self._token_limit = self._token_limit or token_limit

    def apply(self, body: Json) -> Json:
        """The body as this upstream takes it."""
        if not (self._defaults or self._dropped or self._token_limit):
            return body
        has_limit = any(name in body for name in _TOKEN_LIMITS)
        defaults = {k: v for k, v in self._defaults.items() if not (has_limit and k in _TOKEN_LIMITS)}
        sent = {
            key: value
            for key, value in (defaults | body | stricter(defaults, body)).items()
            if key not in self._dropped
        }
        if self._token_limit:
            for limit in [sent.pop(name) for name in _TOKEN_LIMITS if name in sent]:
                sent[self._token_limit] = limit
        return sent

    def adapted(self, sent: Json, error: UpstreamError) -> "Quirks | None":
        """A guess at what would avoid this error, if it refuses a parameter as such."""
        if error.status not in {400, 422} or not _UNSUPPORTED.search(f"{error.message} {error.code}"):
            return None
        guess = copy.copy(self)
        return guess if guess._avoid(sent, error) else None

    def may_refuse_logprobs(self, error: UpstreamError) -> bool:
        """Not every server names what it refuses, and OpenAI's refusal is a 403."""
        if "logprob" in f"{error.message} {error.param}".lower():
            return True
        is_refusal = error.status in {400, 422} or error.code == "upstream_credentials"
        return is_refusal and not self.takes_logprobs and error.code != "context_length_exceeded"

    def adopt(self, guess: "Quirks") -> None:
        """Only once it has worked: an error may name a parameter merely because it quotes the request."""
        self._dropped |= guess._dropped
        self._token_limit = guess._token_limit or self._token_limit

    def _avoid(self, sent: Json, error: UpstreamError) -> bool:
        named = {error.param} if error.param else set(re.findall(r"\w+", error.message))
        if limits := [name for name in _TOKEN_LIMITS if name in named and name in sent]:
            if self._token_limit in (None, *limits) and error.code != "unsupported_value":
                self._token_limit = next(name for name in _TOKEN_LIMITS if name != limits[0])
            return self._token_limit not in limits
        refused = named.intersection(_DISPENSABLE, sent)
        # One client's unknown effort level must not switch the parameter off for every other client.
        if "value" in f"{error.message} {error.code}".lower():
            refused &= {"temperature", "top_p"}
        self._dropped |= refused
        return bool(refused)


def may_be_about_n(error: UpstreamError) -> bool:
    """Only a guess, since a refusal of `tool_choice` speaks of a choice too."""
    return error.status < 502 and (error.param == "n" or bool(_ABOUT_N.search(error.message)))
