"""Finding the form in which a model takes a call."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from allroads.logs import log
from allroads.models.compat.quirks import Guess, may_be_refusal
from allroads.models.errors import UpstreamError
from allroads.models.upstream import Upstream
from allroads.schema import Json

Result = TypeVar("Result")

_MOST_GUESSES = 12


class CallNegotiation:
    """Shared by a request's calls that differ only in their seed. If all are refused, one asks why."""

    def __init__(self, model: Upstream, body: Json, *, may_be_blind: bool, may_shorten: bool) -> None:
        self._model = model
        self._asked = body
        self._may_be_blind = may_be_blind
        self._may_shorten = may_shorten
        self._form = model.quirks.apply(body)
        self._in_flight = 0
        self._has_worked = False
        self._is_hopeless = False
        self._settled = asyncio.Event()
        self._turn = asyncio.Lock()

    def is_for(self, body: Json) -> bool:
        return body.keys() == self._asked.keys() and body | {"seed": 0} == self._asked | {"seed": 0}

    async def send(self, body: Json, attempt: Callable[[Json], Awaitable[Result]]) -> Result:
        def seeded(form: Json) -> Awaitable[Result]:
            return attempt(form | {"seed": body["seed"]} if "seed" in body and "seed" in form else form)

        form = self._form
        self._in_flight += 1
        try:
            result = await seeded(form)
        except UpstreamError as error:
            refusal = error
        else:
            self._worked(form)
            return result
        finally:
            self._in_flight -= 1
            if self._has_worked or not self._in_flight:
                self._settled.set()
        if not any(self._guesses(Guess(form), refusal)):
            raise refusal
        await self._settled.wait()
        async with self._turn:
            if self._form is form:
                # If the same call has worked beside this one, its form was not at fault.
                if self._has_worked or self._is_hopeless:
                    raise refusal
                return await self._search(refusal, seeded)
        return await seeded(self._form)

    async def _search(self, refusal: UpstreamError, attempt: Callable[[Json], Awaitable[Result]]) -> Result:
        refused, tried = Guess(self._form), [self._form]
        while len(tried) <= _MOST_GUESSES:
            guess = next((each for each in self._guesses(refused, refusal) if each.body not in tried), None)
            if guess is None:
                break
            tried.append(guess.body)
            try:
                result = await attempt(guess.body)
            except UpstreamError as error:
                if not may_be_refusal(error):
                    raise
                # A server names one fault at a time.
                is_past = error.message != refusal.message and not guess.lesson[-1][0].is_asked_for(error)
                if is_past and not guess.is_blind:
                    refused, refusal = guess, error
            else:
                self._worked(guess.body)
                self._model.quirks.adopt(guess, self._asked)
                log.info("adapted to a refusal", model=self._model.name)
                return result
        self._is_hopeless = True
        raise refusal

    def _guesses(self, refused: Guess, error: UpstreamError) -> Iterator[Guess]:
        return self._model.quirks.guesses(
            refused, error, may_be_blind=self._may_be_blind, may_shorten=self._may_shorten
        )

    def _worked(self, form: Json) -> None:
        if not self._has_worked:
            self._form, self._has_worked = form, True
            self._model.quirks.took(form)
