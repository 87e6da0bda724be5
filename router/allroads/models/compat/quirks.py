"""What each upstream takes: known from its profile, set in the config, or learned from its refusals."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from allroads.config.models import ModelSettings
from allroads.models.compat import remedies
from allroads.models.compat.constraints import stricter
from allroads.models.compat.messages import conversation_of
from allroads.models.compat.profiles import profiles_of
from allroads.models.compat.remedies import DISPENSABLE, TOKEN_LIMITS, Remedy
from allroads.models.errors import CONTEXT_OVERFLOW, UpstreamError
from allroads.schema import Json

_ABOUT_N = re.compile(r"(?<![\\\w])n\b|\bchoices?\b|candidate|n_cmpl")
_EXPLAINED = (CONTEXT_OVERFLOW, "invalid_image_url", "model_not_found")
_MOST_LESSONS, _MOST_SETTINGS = 64, 1024
# A remedy that no refusal asked for may have worked by chance, or on one client's mistake.
_CONVERSATIONS_TO_BE_SURE = 2

Lesson = tuple[tuple[Remedy, Hashable], ...]
"""Remedies that worked together, each with the trait of the call that needed it."""


class Guess(NamedTuple):
    body: Json
    lesson: Lesson = ()
    is_blind: bool = False

    def with_remedies(self, added: Iterable[Remedy], *, is_blind: bool = False) -> "Guess":
        body, lesson = self.body, self.lesson
        for remedy in added:
            if (changed := remedy.fit(body)) is not body:
                body, lesson = changed, (*lesson, (remedy, remedy.trait(body)))
        return Guess(body, lesson, self.is_blind or is_blind)


class Quirks:
    def __init__(self, settings: ModelSettings) -> None:
        self.native_n = settings.native_n or settings.kind == "local"
        self.takes_logprobs: bool | None = False if "logprobs" in settings.drop_params else None
        """None until a call has shown it. It governs only what we ask for, never what a client does."""
        profiles = profiles_of(settings)
        self._defaults = settings.params
        self._fits = [fit for profile in profiles for fit in profile.fits]
        self._dropped = frozenset(settings.drop_params).union(*(profile.dropped for profile in profiles))
        limits = (settings.token_limit_param, *(profile.token_limit for profile in profiles))
        self._token_limit = next(filter(None, limits), None)
        self._lessons: dict[Lesson, set[int] | None] = {}
        """Each with the conversations that it holds for, or None for all."""
        self._taken: set[Hashable] = set()

    def apply(self, body: Json) -> Json:
        """The body as this upstream takes it."""
        sent = self._with_parameters(body)
        if "messages" not in body:
            return sent
        for fit in self._fits:
            sent = fit(sent)
        conversation = conversation_of(body) if any(self._lessons.values()) else None
        for lesson, conversations in self._lessons.items():
            if conversations is None or conversation in conversations:
                sent = _taught(sent, lesson)
        return sent

    def guesses(
        self, refused: Guess, error: UpstreamError, *, may_be_blind: bool, may_shorten: bool
    ) -> Iterator[Guess]:
        """What the error seems to ask for, then whatever else can be changed: singly, and all at once."""
        body = refused.body
        if not may_be_refusal(error) or "messages" not in body:
            return
        # A server whose chat template raises an error answers 500.
        is_definite = error.status != 500
        parameters = list(remedies.of_parameters(body, error)) if is_definite else []
        limits = remedies.of_a_generous_limit(body, error) if is_definite and may_shorten else ()
        known = [] if error.code in _EXPLAINED else [*remedies.OF_HISTORY, *(each for _, each in parameters)]
        asked_for = [remedy for remedy in (*limits, *known) if remedy.is_asked_for(error)]
        yield from _tries(refused, asked_for, is_blind=False)
        if may_be_blind and is_definite and not _is_explained(body, error):
            untried = [
                each for name, each in parameters if remedies.setting_of(name, body) not in self._taken
            ]
            yield from _tries(
                refused,
                [each for each in (*remedies.OF_HISTORY, *untried) if not each.only_on_cue],
                is_blind=True,
            )

    def took(self, sent: Json) -> None:
        """Parameters that have worked are not suspected when a refusal names nothing."""
        if len(self._taken) < _MOST_SETTINGS:
            names = (name for name in (*DISPENSABLE, *TOKEN_LIMITS) if name in sent)
            self._taken.update(remedies.setting_of(name, sent) for name in names)

    def adopt(self, guess: Guess, asked: Json) -> None:
        """Only once it has worked: an error may name a parameter merely because it quotes the request."""
        if not all(remedy.is_kept for remedy, _ in guess.lesson):
            return
        conversations = (self._lessons.get(guess.lesson) or set()) | {conversation_of(asked)}
        is_sure = not guess.is_blind or len(conversations) >= _CONVERSATIONS_TO_BE_SURE
        self._lessons[guess.lesson] = None if is_sure else conversations
        if len(self._lessons) > _MOST_LESSONS:
            del self._lessons[next(iter(self._lessons))]

    def may_refuse_logprobs(self, error: UpstreamError) -> bool:
        """Not every server names what it refuses, and OpenAI's refusal is a 403."""
        if "logprob" in f"{error.message} {error.param}".lower():
            return True
        is_refusal = error.status in {400, 403, 422} or error.code == "upstream_credentials"
        return is_refusal and not (self.takes_logprobs or error.is_moderation or error.code in _EXPLAINED)

    def _with_parameters(self, body: Json) -> Json:
        if not (self._defaults or self._dropped or self._token_limit):
            return body
        has_limit = any(name in body for name in TOKEN_LIMITS)
        defaults = {k: v for k, v in self._defaults.items() if not (has_limit and k in TOKEN_LIMITS)}
        sent = {
            key: value
            for key, value in (defaults | body | stricter(defaults, body)).items()
            if key not in self._dropped
        }
        if self._token_limit:
            for limit in [sent.pop(name) for name in TOKEN_LIMITS if name in sent]:
                sent[self._token_limit] = limit
        return sent


def may_be_refusal(error: UpstreamError) -> bool:
    return error.status in {400, 422, 500} and not (error.may_be_billed or error.is_moderation)


def may_be_about_n(error: UpstreamError) -> bool:
    """Only a guess, since a refusal of `tool_choice` speaks of a choice too."""
    return error.status < 502 and (error.param == "n" or bool(_ABOUT_N.search(error.message)))


def _is_explained(body: Json, error: UpstreamError) -> bool:
    """Whether the error names a cause that no remedy touches."""
    return (
        error.code in _EXPLAINED
        or (error.param in body and error.param != "messages")
        or ("n" in body and may_be_about_n(error))
        or ("logprobs" in body and "logprob" in error.message.lower())
    )


def _tries(refused: Guess, candidates: list[Remedy], *, is_blind: bool) -> Iterator[Guess]:
    for added in (*([each] for each in candidates), [each for each in candidates if not each.adds]):
        if (guess := refused.with_remedies(added, is_blind=is_blind)).body is not refused.body:
            yield guess


def _taught(body: Json, lesson: Lesson) -> Json:
    """Unchanged unless the call has everything for which the lesson's own call was refused."""
    sent = body
    for remedy, trait in lesson:
        if remedy.trait(sent) != trait or (changed := remedy.fit(sent)) is sent:
            return body
        sent = changed
    return sent
