"""Estimates what a request would have cost with the large model alone. Savings are measured against this.

Wherever the estimate is unsure it errs low, so that a saving is never overstated.
"""

import math
from functools import cached_property

from allroads.engine.context import Context
from allroads.engine.outcome import Outcome
from allroads.engine.sampling.replies import SampledReply, SampleFormat
from allroads.policy.protocol import Window
from allroads.prices import cost_of
from allroads.state import RequestStatus
from allroads.usage import Usage

# A correction that would raise the reported saving is weakened, as if this many more audits had found our
# token estimates to be exact.
_PRIOR_AUDITS = 3


class BaselineCost:
    """The cost of one request, had it been sent straight to the large model."""

    def __init__(self, context: Context, outcome: Outcome) -> None:
        self._context = context
        self._outcome = outcome

    @cached_property
    def estimate(self) -> float | None:
        """The estimate when the request ends. None if a price is unknown or the route has no large model."""
        context, outcome, route = self._context, self._outcome, self._context.route
        if route and not route.settings.escalate_to:
            return None
        if (
            not (outcome.status == RequestStatus.OK and outcome.reply and outcome.served_by)
            or outcome.fell_back
        ):
            # The client got no reply, or the large model failed. Using only the large model would have cost
            # nothing then, so all that was spent counts as a loss.
            return 0.0 if route and context.routing.models[self._large_model].price else None
        if not outcome.is_routed or outcome.is_shadow:
            was_large = not route or outcome.served_by in route.settings.escalate_to
            price = context.routing.models[outcome.served_by if was_large else self._large_model].price
            return cost_of(outcome.reply.usage, price) if price else None
        if rejected := outcome.rejected_reply:
            return self._cost_on_model(rejected.sample.source, rejected.call.usage)
        if not outcome.served_samples:
            return self._cost_on_model(outcome.served_by, outcome.reply.usage)
        if context.routing.models[self._large_model].price is None:
            return None
        prompt, reply = self._served_tokens
        return self._cost_on_model(
            self._large_model,
            Usage(self._corrected_tokens("prompt", prompt), self._corrected_tokens("reply", reply)),
        )

    def measure_from_audit(self, large: SampledReply) -> float | None:
        """Return the true cost, from an audit's reply, and use it to correct later estimates."""
        assert large.reply
        usage = large.reply.usage._replace(
            completion=large.reply.usage.completion * self._context.request.choices
        )
        if large.sample.source != self._large_model:
            # A fallback model answered, and its price and reply length say nothing about the large model's.
            return self.estimate
        self._record_token_counts(self._served_tokens, usage)
        return self._cost_on_model(self._large_model, usage)

    def learn_token_counts(
        self, sample_format: SampleFormat, cheap: SampledReply, large: SampledReply
    ) -> None:
        """Correct later estimates from a request that has both a cheap reply and the large model's."""
        if cheap.reply and large.reply and large.sample.source == self._large_model:
            self._record_token_counts(
                (sample_format.client_prompt_tokens(cheap.reply.usage.prompt), cheap.served_tokens),
                large.reply.usage,
            )

    def _record_token_counts(self, estimates: tuple[int, int], usage: Usage) -> None:
        for part, estimated, measured in zip(("prompt", "reply"), estimates, usage, strict=False):
            for window, tokens in zip(
                self._estimated_and_measured_windows(part), (estimated, measured), strict=True
            ):
                window.add(tokens)

    @property
    def _large_model(self) -> str:
        assert self._context.route
        return self._context.route.settings.escalate_to[0]

    @cached_property
    def _sample_usages(self) -> list[Usage]:
        sampler = self._outcome.sampler
        return [each.reply.usage for each in sampler.replies if each.reply] if sampler else []

    @cached_property
    def _served_tokens(self) -> tuple[int, int]:
        """The tokens of the client's own prompt and of the served content, by the small models' count."""
        sampler = self._outcome.sampler
        assert sampler
        prompt = min(
            # A middle model is sent the client's prompt alone. A sample's prompt may also hold our request
            # for steps, which is subtracted.
            e.reply.usage.prompt
            if e.sample.source in sampler.ladder
            else sampler.format.client_prompt_tokens(e.reply.usage.prompt)
            for e in sampler.replies
            if e.reply
        )
        return prompt, sum(each.served_tokens for each in self._outcome.served_samples)

    @cached_property
    def _cached_share(self) -> float:
        """The share of the prompt that the large model's provider would have had in its cache."""
        ours = self._context.services.prompt_cache.repeated_share(
            self._large_model, self._context.request.body
        )
        # Of the samples' cached shares the lowest is used, because a later sample can hit a cache that the
        # first one has just filled.
        return max(
            ours, min((usage.cached / max(usage.prompt, 1) for usage in self._sample_usages), default=0)
        )

    def _cost_on_model(self, model: str, usage: Usage) -> float | None:
        if (price := self._context.routing.models[model].price) is None:
            return None
        if price.cached_input is not None:
            cached = math.ceil(usage.prompt * self._cached_share)
            if cached > usage.cached:
                usage = usage._replace(cached=cached, cache_written=0, cache_written_1h=0)
        return cost_of(usage, price)

    def _corrected_tokens(self, part: str, tokens: int) -> int:
        """Scale an estimate by the ratio of the large model's real token counts to earlier estimates."""
        estimated, measured = self._estimated_and_measured_windows(part)
        if not (tokens and len(estimated) and (usual := estimated.mean())):
            return tokens
        ratio = measured.mean() / usual
        damped = 1 + (ratio - 1) * len(estimated) / (len(estimated) + _PRIOR_AUDITS)
        return round(tokens * min(ratio, damped))

    def _estimated_and_measured_windows(self, part: str) -> tuple[Window, Window]:
        name = f"{self._context.routing.models[self._large_model].settings.model} {part}"
        history = self._context.history
        return history.window(f"{name} estimated"), history.window(f"{name} measured")
