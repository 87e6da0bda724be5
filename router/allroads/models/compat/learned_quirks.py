"""Quirks that are learned from a provider's refusals, and remembered until the process ends.

A refused call is sent again with changes until one version works:

- `OptionalParameter` leaves out a parameter that allroads added for its own use (`n`, `logprobs`).
- `FixSearch` tries the fixes in `fixes.py` on what the client sent.

Nothing is remembered until the changed call has succeeded, because an error may name a parameter merely by
quoting the request. `LearnedQuirks` holds what has been learned about one model.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from allroads.config.models import ModelSettings
from allroads.logs import log
from allroads.models.compat import fixes
from allroads.models.compat.fixes import DROPPABLE, Fix
from allroads.models.compat.known_quirks import TOKEN_LIMITS
from allroads.models.compat.messages import conversation_of
from allroads.models.errors import CONTEXT_OVERFLOW, UpstreamError
from allroads.schema import Json

Result = TypeVar("Result")

_ABOUT_N = re.compile(r"(?<![\\\w])n\b|\bchoices?\b|candidate|n_cmpl")
_UNFIXABLE_CODES = (CONTEXT_OVERFLOW, "invalid_image_url", "model_not_found")
_MOST_TRIALS = 12
_MOST_QUIRKS = 64
_MOST_ACCEPTED_SETTINGS = 1024
# A fix that the error did not point to may have worked by chance, or have hidden one client's mistake. It is
# applied to all calls only after it has worked in this many conversations.
_CONVERSATIONS_TO_BE_SURE = 2

_Quirk = tuple[tuple[Fix, Hashable], ...]
"""Fixes that worked together, each with its `trigger` in the call that needed it."""


class _Trial(NamedTuple):
    """A version of a refused call, and the fixes that made it."""

    body: Json
    quirk: _Quirk = ()
    is_blind: bool = False
    """Whether it has a fix that the error did not point to."""

    def with_fixes(self, added: Iterable[Fix], *, is_blind: bool) -> "_Trial":
        body, quirk = self.body, self.quirk
        for fix in added:
            if (changed := fix.rewrite(body)) is not body:
                body, quirk = changed, (*quirk, (fix, fix.trigger(body)))
        return _Trial(body, quirk, self.is_blind or is_blind)


@dataclass(slots=True)
class OptionalParameter:
    """A parameter that allroads adds for its own use, and leaves out for a model that refuses it."""

    name: str
    model: str
    is_accepted: bool | None
    """None until a call has shown it."""
    may_be_cause: Callable[[UpstreamError], bool]
    """Whether an error may be a refusal of this parameter."""
    has_one_value: bool
    """If so, a model that has accepted it once refuses it only together with something else in a request."""

    async def send(
        self, with_it: Callable[[], Awaitable[Result]], without_it: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Make the call with the parameter, and again without it if that may be why it was refused."""
        if self.is_accepted is False:
            return await without_it()
        try:
            result = await with_it()
        except UpstreamError as error:
            if not self.may_be_cause(error):
                raise
        else:
            if self.has_one_value:
                self.is_accepted = True
            return result
        result = await without_it()
        if self.is_accepted is None:
            self.is_accepted = False
            log.info("the model refuses a parameter", model=self.model, parameter=self.name)
        return result


class LearnedQuirks:
    """What one model's refusals have shown about the calls that it accepts."""

    def __init__(self, model: str, settings: ModelSettings) -> None:
        self.model = model
        may_take_n = settings.native_n or settings.kind == "local"
        self.n = OptionalParameter(
            "n", model, None if may_take_n else False, _is_about_n, has_one_value=False
        )
        self.logprobs = OptionalParameter(
            "logprobs",
            model,
            False if "logprobs" in settings.drop_params else None,
            self._may_be_about_logprobs,
            has_one_value=True,
        )
        self._quirks: dict[_Quirk, set[int] | None] = {}
        """For each quirk, the conversations that it applies to, or None for all."""
        self._accepted_settings: set[Hashable] = set()

    def apply(self, body: Json, original: Json) -> Json:
        """Apply the fixes that have worked before. `original` is the body before any rewriting."""
        if not self._quirks or "messages" not in body:
            return body
        conversation = conversation_of(original) if any(self._quirks.values()) else None
        for quirk, conversations in self._quirks.items():
            if conversations is None or conversation in conversations:
                body = _with_quirk_fixed(body, quirk)
        return body

    def note_accepted(self, sent: Json) -> None:
        """Note the parameters of a successful call, so that they are not suspected after a vague refusal."""
        if len(self._accepted_settings) < _MOST_ACCEPTED_SETTINGS:
            names = (name for name in (*DROPPABLE, *TOKEN_LIMITS) if name in sent)
            self._accepted_settings.update(fixes.setting_of(name, sent) for name in names)

    def has_accepted(self, name: str, body: Json) -> bool:
        """Whether a call has succeeded with this parameter set as it is in `body`."""
        return fixes.setting_of(name, body) in self._accepted_settings

    def remember(self, trial: _Trial, original: Json) -> None:
        """Keep the fixes of a successful trial for later calls."""
        if not all(fix.is_reusable for fix, _ in trial.quirk):
            return
        conversations = (self._quirks.get(trial.quirk) or set()) | {conversation_of(original)}
        is_sure = not trial.is_blind or len(conversations) >= _CONVERSATIONS_TO_BE_SURE
        self._quirks[trial.quirk] = None if is_sure else conversations
        if len(self._quirks) > _MOST_QUIRKS:
            del self._quirks[next(iter(self._quirks))]

    def _may_be_about_logprobs(self, error: UpstreamError) -> bool:
        if "logprob" in f"{error.message} {error.param}".lower():
            return True
        # Not every server names what it refuses, and OpenAI refuses log-probabilities with a 403.
        is_refusal = error.status in {400, 403, 422} or error.code == "upstream_credentials"
        has_other_cause = self.logprobs.is_accepted or error.is_moderation or error.code in _UNFIXABLE_CODES
        return is_refusal and not has_other_cause


class FixSearch:
    """Sends a call, and if it is refused, looks for fixes that get it accepted.

    A request's samples differ only in their seed, so they share one search. If all of them are refused, one
    tries the fixes, and the others wait and then send what worked.
    """

    def __init__(
        self, learned: LearnedQuirks, original: Json, adapted: Json, *, may_be_blind: bool, may_shorten: bool
    ) -> None:
        """`adapted` is `original` with the model's known and learned quirks applied.

        `may_be_blind` allows fixes that the error does not point to, and `may_shorten` a lower token limit.
        """
        self._learned = learned
        self._original = original
        self._best = adapted
        self._may_be_blind = may_be_blind
        self._may_shorten = may_shorten
        self._in_flight = 0
        self._has_succeeded = False
        self._has_given_up = False
        self._first_attempts_settled = asyncio.Event()
        self._searching = asyncio.Lock()

    def is_for(self, body: Json) -> bool:
        """Whether `body` is the call of this search, apart from its seed."""
        return body.keys() == self._original.keys() and body | {"seed": 0} == self._original | {"seed": 0}

    async def send(self, body: Json, attempt: Callable[[Json], Awaitable[Result]]) -> Result:
        """Call `attempt` with versions of `body` until one is accepted, or raise the refusal."""

        def attempt_with_seed(version: Json) -> Awaitable[Result]:
            has_seed = "seed" in body and "seed" in version
            return attempt(version | {"seed": body["seed"]} if has_seed else version)

        version = self._best
        self._in_flight += 1
        try:
            result = await attempt_with_seed(version)
        except UpstreamError as error:
            refusal = error
        else:
            self._note_success(version)
            return result
        finally:
            self._in_flight -= 1
            if self._has_succeeded or not self._in_flight:
                self._first_attempts_settled.set()
        if not any(self._trials_to_try(_Trial(version), refusal)):
            raise refusal
        await self._first_attempts_settled.wait()
        async with self._searching:
            if self._best is version:
                # If another sample succeeded with the same body, the body was not the cause.
                if self._has_succeeded or self._has_given_up:
                    raise refusal
                return await self._search_for_fix(refusal, attempt_with_seed)
        return await attempt_with_seed(self._best)

    async def _search_for_fix(
        self, refusal: UpstreamError, attempt: Callable[[Json], Awaitable[Result]]
    ) -> Result:
        refused, tried = _Trial(self._best), [self._best]
        while len(tried) <= _MOST_TRIALS:
            trial = next(
                (each for each in self._trials_to_try(refused, refusal) if each.body not in tried), None
            )
            if trial is None:
                break
            tried.append(trial.body)
            try:
                result = await attempt(trial.body)
            except UpstreamError as error:
                if not _may_be_refusal(error):
                    raise
                # A server reports one problem at a time. After a different error, keep the fix and go on.
                last_fix = trial.quirk[-1][0]
                if error.message != refusal.message and not last_fix.matches(error) and not trial.is_blind:
                    refused, refusal = trial, error
            else:
                self._note_success(trial.body)
                self._learned.remember(trial, self._original)
                log.info("adapted to a refusal", model=self._learned.model)
                return result
        self._has_given_up = True
        raise refusal

    def _trials_to_try(self, refused: _Trial, error: UpstreamError) -> Iterator[_Trial]:
        """What to try next: first the fixes that the error points to, then the others."""
        body = refused.body
        if not _may_be_refusal(error) or "messages" not in body:
            return
        # A 500 may be an outage, or a chat template that raised. Only the messages are changed for it.
        is_definite = error.status != 500
        by_parameter = dict(fixes.parameter_fixes(body, error)) if is_definite else {}
        lower_limits = fixes.token_limit_fixes(body, error) if is_definite and self._may_shorten else ()
        others = [] if error.code in _UNFIXABLE_CODES else [*fixes.MESSAGE_FIXES, *by_parameter.values()]
        matching = [fix for fix in (*lower_limits, *others) if fix.matches(error)]
        yield from _singly_then_together(refused, matching, is_blind=False)
        if self._may_be_blind and is_definite and not _has_unfixable_cause(body, error):
            suspects = [
                fix for name, fix in by_parameter.items() if not self._learned.has_accepted(name, body)
            ]
            blind = [fix for fix in (*fixes.MESSAGE_FIXES, *suspects) if not fix.only_if_matched]
            yield from _singly_then_together(refused, blind, is_blind=True)

    def _note_success(self, version: Json) -> None:
        if not self._has_succeeded:
            self._best, self._has_succeeded = version, True
            self._learned.note_accepted(version)


def _may_be_refusal(error: UpstreamError) -> bool:
    return error.status in {400, 422, 500} and not (error.may_be_billed or error.is_moderation)


def _is_about_n(error: UpstreamError) -> bool:
    """Whether an error seems to be about `n`. It may not be: one about `tool_choice` says "choice" too."""
    return error.status < 502 and (error.param == "n" or bool(_ABOUT_N.search(error.message)))


def _has_unfixable_cause(body: Json, error: UpstreamError) -> bool:
    """Whether the error names a cause that trying other fixes would not remove."""
    return (
        error.code in _UNFIXABLE_CODES
        or (error.param in body and error.param != "messages")
        or ("n" in body and _is_about_n(error))
        or ("logprobs" in body and "logprob" in error.message.lower())
    )


def _singly_then_together(refused: _Trial, candidates: list[Fix], *, is_blind: bool) -> Iterator[_Trial]:
    for added in (*([fix] for fix in candidates), [fix for fix in candidates if not fix.adds_fields]):
        if (trial := refused.with_fixes(added, is_blind=is_blind)).body is not refused.body:
            yield trial


def _with_quirk_fixed(body: Json, quirk: _Quirk) -> Json:
    """Apply all of a quirk's fixes if the body has the trigger of each, and otherwise none."""
    fixed = body
    for fix, trigger in quirk:
        if fix.trigger(fixed) != trigger or (changed := fix.rewrite(fixed)) is fixed:
            return body
        fixed = changed
    return fixed
