"""The replies of small models and rungs: how they are asked for, and how they are read.

Reading a reply's log-probabilities, whatever a server has put in their place.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean

from allroads.confidence.samples import Assessment, Sample, calls_in
from allroads.confidence.text.wrapping import split_thinking
from allroads.engine.request.parse import ChatRequest
from allroads.engine.request.thought_signatures import without_signatures
from allroads.engine.sampling import prompts
from allroads.models import UpstreamError
from allroads.models.replies.parse import Choice, Completion
from allroads.policy.settings import PolicySettings
from allroads.policy.signals.base import Logprobs, SampleCall
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import estimate_tokens

# For a token outside their top few, servers write -9999 or -Infinity, which would swamp a mean.
_FLOOR = -100.0


def tokens_of(choice: Choice) -> list[Json]:
    given = choice.raw.get("logprobs")
    return _entries(given.get("content") if isinstance(given, dict) else None)


def alternatives_to(token: Json) -> list[tuple[str, float]]:
    """The likeliest tokens at its position, each with its probability."""
    options = ((each, _logprob(each)) for each in _entries(token.get("top_logprobs")))
    return [(str(each.get("token")), math.exp(value)) for each, value in options if value is not None]


def measure(choice: Choice) -> Logprobs | None:
    values = [value for value in map(_logprob, tokens_of(choice)) if value is not None]
    return Logprobs(round(fmean(values), 6), round(min(values), 6)) if values else None


def _entries(listed: object) -> list[Json]:
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _logprob(token: Json) -> float | None:
    value = token.get("logprob")
    return float(min(0, max(_FLOOR, value))) if isinstance(value, int | float) and value == value else None


# Each of these can make every sample the same.
_NOT_FOR_SAMPLES = ("seed", "temperature", "top_p", "top_k", "min_p")
UNFINISHED = ("length", "content_filter")
# Servers count tokens in their own ways, so a cut this near to the client's limit is taken to be by it.
_LIMIT_SLACK_TOKENS = 256
# Code, SQL or data that is cut no longer parses, so no comparer would know it for what it is.
_FOR_A_PROGRAM = re.compile(
    r"```|~~~|\A[\[{<]|\" ?:|[{;]$|\b(?:SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|WITH)\s|\Aselect\s"
    r"|^(?:def|class|import|from|function|const|let|var|func|fn|public|package|#include)\s|^#!|^\w+ ?="
    # YAML: a key in lower case, or any key with another indented below it.
    r"|^ *(?:- )?[a-z_][\w.-]*:(?: |$)|^\w+:\n +\w+:|\A---\n"
    # Delimited rows, which have no space after a comma as sentences do.
    r"|[\w\"][,;]\"?[A-Za-z]|\w\t\w|^[\d.-]+(?:[,;][\d.-]+)+$"
    # A Dockerfile, or a command with an option.
    r"|^(?:FROM|RUN|COPY) |\A(?:\$ )?[a-z][^\n]*? --?[a-zA-Z]",
    re.MULTILINE,
)

LOGPROBS = {"logprobs": True}


@dataclass(slots=True)
class SelfCheckResult:
    """Shared by one model's replies with the same answer."""

    p_true: float | None = None


@dataclass(slots=True)
class SampledReply:
    sample: Sample
    """What is scored."""
    reply: Completion | None = None
    """With one choice, as the client would get it. None if the call failed."""
    original: Choice | None = None
    """As the model wrote it, with any steps that we asked for."""
    error: UpstreamError | None = None
    logprobs: Logprobs | None = None
    check: SelfCheckResult | None = None
    check_usage: Usage = field(default_factory=Usage)
    """Empty for all but the reply that its self-check showed."""

    @classmethod
    def failed(cls, source: str, error: UpstreamError) -> "SampledReply":
        return cls(Sample(usable=False, source=source), error=error)

    @property
    def drawn(self) -> SampleCall:
        usage, p_true = self.reply.usage if self.reply else Usage(), self.check.p_true if self.check else None
        return SampleCall(self.sample.source, usage, self.logprobs, p_true, self.check_usage)

    @property
    def is_blank(self) -> bool:
        """Whether a client would get nothing, or only thinking, which may be in tags in the text."""
        if self.reply is None or (choice := self.reply.first).is_blank:
            return True
        thinking, visible = split_thinking(choice.content)
        return bool(thinking) and not (visible or choice.tool_calls)

    @property
    def as_if_whole(self) -> Sample:
        """For reading what a cut reply does hold."""
        return replace(self.sample, usable=True)

    def is_text_cut_at(self, limit: int) -> bool:
        """Whether it is plain text that reached this token limit, and spent none of it on thinking."""
        if not (self.reply and self.original) or self.is_blank:
            return False
        choice, usage = self.reply.first, self.reply.usage
        is_cut = choice.finish_reason == "length" and limit - usage.completion <= _LIMIT_SLACK_TOKENS
        has_thought = usage.reasoning or self.original.reasoning or split_thinking(self.original.content)[0]
        return is_cut and not (
            has_thought or choice.tool_calls or _FOR_A_PROGRAM.search(choice.content.strip())
        )

    @property
    def written(self) -> str:
        """As a turn of a conversation."""
        if self.original and self.original.tool_calls:
            calls = "; ".join(f"{name}({arguments})" for name, arguments in self.sample.tool_calls)
            return f"{self.original.content}\nProposed tool call: {calls}".strip()
        return self.original.content if self.original else ""

    @property
    def served_tokens(self) -> int:
        """Of what was asked for, without thinking or steps. An estimate is on the low side."""
        if not (self.reply and self.original):
            return 0
        usage, calls = self.reply.usage, str(self.original.tool_calls or "")
        served = split_thinking(self.reply.first.content)[1] + calls
        written = ("" if usage.reasoning else self.original.reasoning) + self.original.content.strip() + calls
        tokens = usage.completion - usage.reasoning
        if len(served) >= len(written):
            return tokens
        return min(math.ceil(tokens * len(served) / len(written)), estimate_tokens(served))

    def recorded(self) -> Json:
        """As a reply in a recording."""
        assert self.reply
        sample, usage = self.sample, self.reply.usage
        measured = {"logprobs": self.logprobs and asdict(self.logprobs), "p_true": self.drawn.p_true}
        return {
            "model": sample.source,
            "text": sample.text,
            "reasoning": sample.reasoning,
            "tool_calls": self.reply.first.tool_calls or (),
            "finish_reason": self.reply.first.finish_reason,
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_written,
        } | {key: value for key, value in measured.items() if value is not None}


def by_answer(samples: Sequence[Sample], read: Assessment) -> list[list[int]]:
    """The indexes of the complete replies, grouped. Prose that is no candidate is an answer here too."""
    places = {index: place for place, each in enumerate(read.candidates) for index in each.samples}
    groups: dict[object, list[int]] = {}
    for index, (sample, chain) in enumerate(zip(samples, read.chains, strict=True)):
        if chain.complete:
            groups.setdefault(places.get(index, (sample.text, sample.tool_calls)), []).append(index)
    return list(groups.values())


class SampleForm:
    """The form that one request's samples take."""

    def __init__(self, request: ChatRequest, policy: PolicySettings, *, is_own_loop: bool) -> None:
        """`is_own_loop` says that the sampled model signed the open tool loop, and needs its signatures."""
        self._request = request
        self._policy = policy
        self._asks_for_steps = policy.prompt != "as_is" and prompts.can_ask_for_steps(request)
        self.prompt = policy.prompt if self._asks_for_steps else "as_is"
        """The one that this request can take."""
        signed = {key: value for key, value in request.body.items() if key != "n"}
        self.clients_body = without_signatures(signed)
        """For one choice."""
        body = signed if is_own_loop else self.clients_body
        self.body = prompts.asking_for_steps(body, policy.prompt) if self._asks_for_steps else body
        """With the client's own sampling parameters."""
        kept = {key: value for key, value in self.body.items() if key not in _NOT_FOR_SAMPLES}
        self.sample_body = kept | {"temperature": policy.temperature}

    def clients_part(self, prompt_tokens: int) -> int:
        """A sample's prompt without our instruction: the nearer of two ways to count that both err low."""
        if not self._asks_for_steps:
            return prompt_tokens
        own, added = self._request.prompt_tokens, prompts.added_tokens(self.prompt)
        return max(prompt_tokens - 2 * added, prompt_tokens * own // (own + added + 1))

    def read(self, source: str, reply: Completion, *, is_sample: bool = True) -> SampledReply:
        """A reply of one choice. Unless `is_sample`, the model was asked in the client's words alone."""
        measured = measure(reply.first)
        if reply.first.raw.get("logprobs") and not self._request.body.get("logprobs"):
            reply = reply.with_choices([reply.first._replace(raw=reply.first.raw | {"logprobs": None})])
        choice = reply.first
        text, reasoning = choice.content, choice.reasoning
        if self._asks_for_steps and is_sample:
            thinking, visible = split_thinking(text)
            steps, asked_for = prompts.split_steps_from_reply(visible)
            if steps or asked_for != text:
                reasoning, text = "\n\n".join(filter(None, (reasoning, thinking, steps))), asked_for
            reply = reply.with_choices([self._as_asked(choice, asked_for, reasoning)])
        calls, usable = calls_in(choice.tool_calls or ()), choice.finish_reason not in UNFINISHED
        sample = Sample(text, reasoning, tool_calls=calls, usable=usable, source=source)
        return SampledReply(sample, reply, choice, logprobs=measured)

    def _as_asked(self, choice: Choice, content: str, reasoning: str) -> Choice:
        """Move the steps out of the reply, and apply the stops and the limit that they were spared."""
        stops, finish_reason = self._request.body.get("stop", ()), choice.finish_reason
        for stop in filter(None, [stops] if isinstance(stops, str) else stops):
            content = content.partition(stop)[0]
        if (limit := self._request.token_limit) and (tokens := estimate_tokens(content)) > limit:
            content, finish_reason = content[: len(content) * limit // tokens], "length"
        return choice.rewritten(content, reasoning, finish_reason)
