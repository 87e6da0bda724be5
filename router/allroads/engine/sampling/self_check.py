"""The self-check: a model is asked whether its own reply is right (Kadavath et al., 2022)."""

import asyncio
import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from allroads.confidence.samples import SELF_CHECK, Assessment, CheckResult, CheckStatus, Sample
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.request.parse import ChatRequest
from allroads.engine.sampling import prompts
from allroads.engine.sampling.replies import (
    alternatives_to,
    tokens_with_logprobs,
)
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.schema import Json
from allroads.usage import Usage

_TASK = "Is the reply correct? Answer with one word: True or False."
_REPLY_TOKENS = 16
_NO_OPINION = CheckResult(CheckStatus.UNKNOWN, check=SELF_CHECK)
_LOGPROBS = {"logprobs": True, "top_logprobs": 5}


class SelfCheck:
    """The check that a tuned policy can ask for. It has the interface of a `RequestCheck`.

    A model's opinion of itself is never a pass or a failure, so the status is always unknown. The result is a
    score, which the policy weighs.
    """

    def __init__(
        self,
        request: ChatRequest,
        calls: Calls,
        assessment: Assessment,
        models: Collection[str],
        seconds: float | None,
    ) -> None:
        """`assessment` is that of the replies to be checked. Only `models` are asked, for up to `seconds`."""
        self.errors: list[UpstreamError] = []
        self._request, self._calls, self._assessment = request, calls, assessment
        self._models, self._seconds = dict.fromkeys(models), seconds

    async def run(self, replies: Sequence[Sample], large: Sequence[Sample] = ()) -> list[CheckResult | None]:
        """Make one call for each answer of each model that has not been checked yet."""
        results = [sample.result_of(SELF_CHECK) for sample in replies]
        groups = [
            own
            for indexes in _group_by_answer(replies, self._assessment)
            for model in self._models
            if (own := [index for index in indexes if replies[index].source == model])
        ]

        async def ask(index: int) -> None:
            results[index] = _NO_OPINION
            results[index] = await self._ask(replies[index])

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._seconds), asyncio.TaskGroup() as tasks:
                for own in groups:
                    if not any(results[index] for index in own):
                        tasks.create_task(ask(own[0]))
        for own in groups:
            shared = next((found for index in own if (found := results[index])), _NO_OPINION)
            for index in own:
                results[index] = results[index] or replace(shared, usage=Usage())
        return [*results, *(None for _ in large)]

    async def _ask(self, sample: Sample) -> CheckResult:
        calls, body = self._calls, build_self_check_body(self._request, sample)
        model, priority = calls.models[sample.source], SpendPriority.OPTIONAL
        try:
            reply = await calls.complete(
                CallSpec(model, body, Purpose.CHECK, calls.deadline, priority, logprobs=_LOGPROBS)
            )
        except UpstreamError as error:
            self.errors.append(error)
            return _NO_OPINION
        return replace(_NO_OPINION, score=read_p_true(reply), usage=reply.usage)


def _group_by_answer(samples: Sequence[Sample], assessment: Assessment) -> list[list[int]]:
    """Group the indexes of the complete replies by answer.

    Prose that is no candidate is grouped by its text.
    """
    places = {index: place for place, each in enumerate(assessment.candidates) for index in each.samples}
    groups: dict[object, list[int]] = {}
    for index, (sample, chain) in enumerate(zip(samples, assessment.chains, strict=True)):
        if chain.complete:
            groups.setdefault(places.get(index, (sample.text, sample.tool_calls)), []).append(index)
    return list(groups.values())


def build_self_check_body(request: ChatRequest, sample: Sample) -> Json:
    """Build the body of a self-check."""
    said = prompts.text_with_tool_calls(sample.text, sample.tool_calls)
    return prompts.build_judging_body(request, {"reply": said}, _TASK) | {"max_tokens": _REPLY_TOKENS}


def read_p_true(completion: Completion) -> float | None:
    """Read the probability of "True" against "False". Without log-probabilities it is 1 or 0."""
    for token in tokens_with_logprobs(completion.first):
        if _bare_word(str(token.get("token"))) in {"true", "false"}:
            options = alternatives_to(token)
            true, false = (
                sum(p for text, p in options if _bare_word(text) == word) for word in ("true", "false")
            )
            if true + false:
                return true / (true + false)
    # A reasoning model that restates the task, "True or False", has not answered it.
    said = set(re.findall(r"\b(true|false)\b", completion.first.content.lower()))
    return float("true" in said) if len(said) == 1 else None


def _bare_word(token: str) -> str:
    return token.strip(" \n*\"'.▁Ġ").lower()
