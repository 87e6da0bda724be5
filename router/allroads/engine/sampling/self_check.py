"""The self-check: a model is asked whether its own reply is right (Kadavath et al., 2022)."""

import asyncio
import re
from collections.abc import Collection, Sequence

from allroads.confidence.samples import Assessment, Sample
from allroads.engine.context import Context
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import CallSpec
from allroads.engine.request.parse import ChatRequest
from allroads.engine.sampling import prompts
from allroads.engine.sampling.replies import (
    SampledReply,
    SelfCheckResult,
    alternatives_to,
    by_answer,
    tokens_of,
)
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_TASK = "Is the reply correct? Answer with one word: True or False."
_REPLY_TOKENS = 16
_LOGPROBS = {"logprobs": True, "top_logprobs": 5}


async def check(
    context: Context, replies: Sequence[SampledReply], read: Assessment, models: Collection[str]
) -> list[UpstreamError]:
    """Fills in these models' replies, with one call for each answer not yet checked. Gives the failures."""
    errors = []

    async def ask(first: SampledReply, found: SelfCheckResult) -> None:
        body = asking(context.request, first.sample)
        model, calls = context.routing.models[first.sample.source], context.calls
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
        for indexes in by_answer([each.sample for each in replies], read):
            for model in dict.fromkeys(models):
                own = [replies[index] for index in indexes if replies[index].sample.source == model]
                found = next((each.check for each in own if each.check), None)
                if own and not found:
                    group.create_task(ask(own[0], found := SelfCheckResult()))
                for each in own:
                    each.check = each.check or found
    return errors


def asking(request: ChatRequest, sample: Sample) -> Json:
    said = prompts.with_calls(sample.text, sample.tool_calls)
    return prompts.judging(request, {"reply": said}, _TASK) | {"max_tokens": _REPLY_TOKENS}


def read_p_true(completion: Completion) -> float | None:
    """The probability of "True" against "False"; 1 or 0 without log-probabilities."""
    for token in tokens_of(completion.first):
        if _word(str(token.get("token"))) in {"true", "false"}:
            options = alternatives_to(token)
            true, false = (sum(p for text, p in options if _word(text) == word) for word in ("true", "false"))
            if true + false:
                return true / (true + false)
    # A reasoning model that restates the task, "True or False", has not answered it.
    said = set(re.findall(r"\b(true|false)\b", completion.first.content.lower()))
    return float("true" in said) if len(said) == 1 else None


def _word(token: str) -> str:
    return token.strip(" \n*\"'.▁Ġ").lower()
