"""The self-check: a model is asked whether its own reply is right (Kadavath et al., 2022)."""

import asyncio
import re
from collections.abc import Collection, Sequence

from allroads.confidence.samples import Assessment, Sample
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.request.parse import ChatRequest
from allroads.engine.sampling import prompts
from allroads.engine.sampling.replies import (
    SampledReply,
    SelfCheckResult,
    alternatives_to,
    tokens_with_logprobs,
)
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_TASK = "Is the reply correct? Answer with one word: True or False."
_REPLY_TOKENS = 16
_LOGPROBS = {"logprobs": True, "top_logprobs": 5}


async def check(
    request: ChatRequest,
    calls: Calls,
    replies: Sequence[SampledReply],
    assessment: Assessment,
    models: Collection[str],
) -> list[UpstreamError]:
    """Run these models' self-checks, with one call for each answer not yet checked. Returns the errors."""
    errors = []

    async def ask(first: SampledReply, found: SelfCheckResult) -> None:
        body = build_self_check_body(request, first.sample)
        model = calls.models[first.sample.source]
        try:
            reply = await calls.complete(
                CallSpec(
                    model, body, Purpose.CHECK, calls.deadline, SpendPriority.OPTIONAL, logprobs=_LOGPROBS
                )
            )
        except UpstreamError as error:
            errors.append(error)
        else:
            found.p_true, first.check_usage = read_p_true(reply), reply.usage

    async with asyncio.TaskGroup() as group:
        for indexes in _group_by_answer([each.sample for each in replies], assessment):
            for model in dict.fromkeys(models):
                own = [replies[index] for index in indexes if replies[index].sample.source == model]
                found = next((each.check for each in own if each.check), None)
                if own and not found:
                    group.create_task(ask(own[0], found := SelfCheckResult()))
                for each in own:
                    each.check = each.check or found
    return errors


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
