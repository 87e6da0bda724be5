"""Changes to a call that may get it past a refusal, and leave it the call that the client asked for."""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

from allroads.models.compat import messages
from allroads.models.compat.profiles import Fit
from allroads.models.errors import CONTEXT_OVERFLOW, UpstreamError
from allroads.schema import Json
from allroads.wire import dumps

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
DISPENSABLE = (
    "temperature", "top_p", "top_k", "min_p", "seed", "stop", "stream_options", "presence_penalty",
    "frequency_penalty", "repetition_penalty", "reasoning_effort", "verbosity", "prediction",
    "prompt_cache_key", "safety_identifier", "user", "parallel_tool_calls",
)  # fmt: skip
# Any other value is the client's own error, or a constraint, and the refusal is the client's to see.
_MAY_GO: dict[str, Callable[[object], bool]] = {
    "temperature": lambda value: isinstance(value, int | float) and value <= 2,
    "presence_penalty": lambda value: isinstance(value, int | float) and abs(value) <= 2,
    "frequency_penalty": lambda value: isinstance(value, int | float) and abs(value) <= 2,
    "reasoning_effort": lambda value: value in ("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    "parallel_tool_calls": bool,
}
# Some models refuse a parameter only beside one of these.
_COMPANY = frozenset(("tools", "response_format", "thinking", "temperature", "top_p", "logprobs"))
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|deprecated|unknown|unrecogni[sz]ed|not permitted", re.I
)
_ABOUT_SIZE = re.compile(r"too (large|high|big|many)|at most|less than|exceed|maximum|range|<=|greater", re.I)
_SHORTEST_LIMIT = 256


class Remedy(NamedTuple):
    fit: Fit
    cue: str
    """A refusal with these words is taken to ask for it."""
    trait: Callable[[Json], Hashable] = lambda _: None
    """What was refused. A remedy that has worked is used again only on a call with the same."""
    adds: bool = False
    """What it adds, another server may refuse."""
    is_kept: bool = True
    only_on_cue: bool = False

    def is_asked_for(self, error: UpstreamError) -> bool:
        return bool(re.search(self.cue, f"{error.param} {error.message}", re.I))


def _marks(body: Json) -> Hashable:
    return dumps([(each["cache_control"], each.get("text") == "") for each in messages.cache_marks(body)])


def _kinds_of_reasoning(body: Json) -> Hashable:
    return frozenset(
        (name, type(value)) for name, value in messages.fields_in(body, messages.REASONING_FIELDS)
    )


def _first_signature(body: Json) -> Hashable:
    return hash(dumps(next(messages.fields_in(body, messages.SIGNATURE_FIELDS), None)))


def _ends_in_space(body: Json) -> Hashable:
    return messages.prefill_of(body)[-1:].isspace(), "thinking" in body, body.get("reasoning_effort")


_CALL_ID = r"(call|tool.?use).{0,20}\bids?\b|(call|use)_id"
# Those that lose least come first.
OF_HISTORY = (
    Remedy(messages.without_reply_fields, r"refusal|annotations|parsed|\bindex\b|function_call|audio"),
    Remedy(messages.with_plain_call_ids, _CALL_ID),
    Remedy(messages.with_nine_character_call_ids, _CALL_ID),
    Remedy(messages.without_developer_role, "developer"),
    Remedy(messages.with_signed_calls, "signature", adds=True),
    Remedy(messages.with_reasoning, "reasoning(?!.effort)", adds=True),
    Remedy(messages.without_reasoning, "reasoning(?!.effort)", _kinds_of_reasoning),
    Remedy(messages.without_cache_marks, "cache", _marks),
    Remedy(
        messages.without_signature_fields,
        "|".join(["signature", *messages.SIGNATURE_FIELDS]),
        _first_signature,
        only_on_cue=True,
    ),
    Remedy(messages.without_thinking_in_anothers_loop, "redacted_thinking|thinking block"),
    Remedy(
        messages.with_one_system_turn,
        r"system.{0,40}(beginning|first|start)|(one|single|multiple|unexpected role).{0,12}system",
    ),
    Remedy(messages.with_alternating_turns, r"alternat|after role|consecutive|successive|first message"),
    Remedy(messages.with_marked_prefill, r"\bprefix\b", adds=True),
    Remedy(
        messages.with_prefill_as_request,
        r"prefill|\bprefix\b|(last|final) (role|message|turn|assistant)|end with",
        _ends_in_space,
    ),
    Remedy(messages.with_string_content, r"content.{0,40}\bstr(ing)?\b|expected a string|concatenate"),
    Remedy(
        messages.without_system_turns, r"(system|developer) (role|instruction)s? (is |are )?not (supp|enab)"
    ),
)


def of_parameters(body: Json, error: UpstreamError) -> Iterator[tuple[str, Remedy]]:
    """Each with the name of the parameter that it changes."""
    said = f"{error.message} {error.code}"
    # Otherwise all that is known is that this value was refused.
    any_value = bool(_UNSUPPORTED.search(said)) and "value" not in said.lower()
    for name in DISPENSABLE:
        if name in body and _MAY_GO.get(name, lambda _: True)(body[name]):
            yield name, _dropping(name, any_value)
    if not _ABOUT_SIZE.search(said):
        yield from ((name, _renaming(name, any_value)) for name in TOKEN_LIMITS if name in body)


def of_a_generous_limit(body: Json, error: UpstreamError) -> Iterator[Remedy]:
    """Where the refusal is of a token limit above the model's own, or above the room in its context."""
    if not _ABOUT_SIZE.search(error.message):
        return
    for name in (name for name in TOKEN_LIMITS if name in body):
        stated = (int(number) for number in re.findall(r"\b\d{3,9}\b", error.message.replace(",", "")))
        most = max((each for each in stated if _SHORTEST_LIMIT <= each < body[name]), default=0)
        if error.code == CONTEXT_OVERFLOW or re.search("input|prompt", error.message):
            # The room depends on the prompt, so this says nothing of another.
            if (half := (most or body[name]) // 2) >= _SHORTEST_LIMIT:
                yield _lowering(name, half)._replace(is_kept=False)
        elif most:
            yield _lowering(name, most)


def setting_of(name: str, body: Json) -> Hashable:
    """A parameter's value, as far as a model's taking it may depend on that, and its company."""
    value = body.get(name)
    if name == "seed":
        value = isinstance(value, int) and 0 <= value < 2**31
    elif name in ("user", "safety_identifier", "prompt_cache_key"):
        value = len(str(value)) <= 64
    return name, hash(dumps(value)), _company(body)


def _company(body: Json) -> Hashable:
    return _COMPANY.intersection(body), str(body.get("reasoning_effort"))


@cache
def _dropping(name: str, any_value: bool) -> Remedy:
    def drop(body: Json) -> Json:
        return {key: value for key, value in body.items() if key != name} if name in body else body

    trait = _company if any_value else partial(setting_of, name)
    # Every stream has `stream_options`, so a guess at it would repeat every refused stream.
    return Remedy(drop, _spelling(name), trait, only_on_cue=name == "stream_options")


@cache
def _renaming(name: str, any_value: bool) -> Remedy:
    other = next(each for each in TOKEN_LIMITS if each != name)

    def rename(body: Json) -> Json:
        return {other if key == name else key: value for key, value in body.items()} if name in body else body

    return Remedy(rename, _spelling(name), lambda body: any_value or body.get(name), adds=True)


@lru_cache(64)
def _lowering(name: str, most: int) -> Remedy:
    cue = r"max.?(new.?|output.?|completion.?)?tokens|(in|for) the (completion|output)|output tokens"
    return Remedy(lambda body: body | {name: most} if body.get(name, 0) > most else body, cue)


def _spelling(name: str) -> str:
    """As in `top_p`, `topP` and "top p". `user` is a role too, so it counts only as a field's name."""
    if name == "user":
        return r"^user |(parameter|field|property|body)\W{1,5}user\b"
    return rf"(?<![a-z]){name.replace('_', '[_ -]?')}(?![a-z])|\b{name}.?sequences"
