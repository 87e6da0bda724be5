"""One request's live samples: drawn, scored and chosen from."""

import random
import time
from collections.abc import Sequence

from allroads.backends import UpstreamError
from allroads.confidence.samples import Assessment, Sample
from allroads.engine import prompts
from allroads.engine.assessment import JudgeModel, Scoring
from allroads.engine.budgets import BudgetError, Need
from allroads.engine.calls import Ask
from allroads.engine.context import Context
from allroads.engine.ledger import Purpose
from allroads.engine.routes import Route
from allroads.engine.samples import SampledReply, SampleForm
from allroads.engine.wave import LateError, Pace, Wave
from allroads.logs import log
from allroads.policy.protocol import Draw, Drawn, Seen
from allroads.schema import Json
from allroads.usage import Usage

NOTHING = Assessment((), ())
# The rest of the deadline is kept for the large model.
_SMALL_MODELS_SHARE = 0.6
_WAVE_NEAR_A_CAP = 2
_MOST_LATE_WAVES = 3
# Servers count tokens in their own ways, so a cut this near to the client's limit is taken to be by it.
_LIMIT_SLACK_TOKENS = 256


class Sampler:
    """The `Samples` of the cascade."""

    def __init__(self, context: Context, route: Route, after: "Sampler | None" = None) -> None:
        """`after` is the request's earlier sampler, whose samples this one goes on from."""
        calls, request, judge = context.calls, context.request, None
        self.pool = route.settings.sample
        self.replies: list[SampledReply] = list(after.replies) if after else []
        self._late: list[str] = list(after._late) if after else []
        """The sources of the samples that were left behind, and are not held against the others."""
        self._late_waves = 0
        self.form = SampleForm(request, route.rules)
        self._context = context
        self._seed = request.body.get("seed", random.getrandbits(62))
        self._pace = Pace()
        share = _SMALL_MODELS_SHARE if route.settings.escalate_to else 1
        self._deadline = calls.started + share * (calls.deadline - calls.started)
        if route.rules.matcher == "llm":
            model = context.routing.models[route.settings.judge_model]
            judge = JudgeModel(model, calls, self._deadline, Need.OPTIONAL, request.body)
        seconds = context.routing.config.limits.scoring_seconds
        self.scoring = Scoring(context.services.threads, seconds, request.asked, route.rules, judge)

    @property
    def samples(self) -> list[Sample]:
        return [each.sample for each in self.replies]

    @property
    def drawn(self) -> int:
        return len(self.replies) + len(self._late)

    @property
    def errors(self) -> list[UpstreamError]:
        return [each.error for each in self.replies if each.error]

    @property
    def all_failed(self) -> bool:
        return 0 < len(self.replies) == len(self.errors)

    @property
    def were_refused(self) -> bool:
        return any(isinstance(error, BudgetError) for error in self.errors)

    @property
    def was_hindered(self) -> bool:
        """A budget, the clock or a failing model kept the policy from what it wanted."""
        return self.were_refused or self.scoring.ran_out_of_time or any(map(_is_outage, self.errors))

    @property
    def may_draw_more(self) -> bool:
        return time.monotonic() < self._deadline and self._context.budgets.allows(Need.OPTIONAL)

    async def draw(self, wanted: Draw) -> None:
        sources: Sequence[str] = wanted.sources
        if not self._context.budgets.allows(Need.OPTIONAL):
            sources = sources[:_WAVE_NEAR_A_CAP]
        punctual = next((each.sample.source for each in self.replies if each.reply), None)
        sources = [punctual if punctual and source in self._late else source for source in sources]
        await self._add(Wave(self._context, self.form, self._seed, self._deadline, self._pace), sources)
        # A slow sample says nothing of the answer. The policy may draw another, of a model that was in time.
        late = [each for each in self.replies if isinstance(each.error, LateError)]
        if late and self._late_waves < _MOST_LATE_WAVES:
            self._late_waves += 1
            self._late += [each.sample.source for each in late]
            self.replies = [each for each in self.replies if not isinstance(each.error, LateError)]

    async def draw_all(self, sources: Sequence[str], purpose: Purpose, need: Need = Need.REPLY) -> None:
        """Outside the policy's waves: none is left behind, and the whole deadline applies."""
        wave = Wave(self._context, self.form, self._seed, self._context.calls.deadline, None, purpose, need)
        await self._add(wave, sources)

    async def score(self) -> Seen:
        usages = [each.reply and each.reply.usage for each in self.replies]
        return Seen(
            await self.scoring.assess(self.samples) if any(usages) else NOTHING,
            tuple(Drawn(e.sample.source, e.reply.usage if e.reply else Usage()) for e in self.replies),
            next((usage.prompt for usage in usages if usage), 0) or self._context.request.prompt_tokens,
            self._context.request.question,
        )

    def are_cut_by_client(self, assessment: Assessment) -> bool:
        limit = self._context.request.token_limit
        arrived = [each.reply for each in self.replies if each.reply]
        cut = sum(
            reply.first.finish_reason == "length" and limit - reply.usage.completion <= _LIMIT_SLACK_TOKENS
            for reply in arrived
            if limit
        )
        return cut > 0 and cut + sum(chain.complete for chain in assessment.chains) == len(arrived)

    def best(self, assessment: Assessment) -> SampledReply | None:
        """A reply with the leading answer; else a complete one; else any that has something in it."""
        if assessment.leader:
            return self.replies[assessment.leader.samples[0]]
        complete = [
            each for each, chain in zip(self.replies, assessment.chains, strict=False) if chain.complete
        ]
        arrived = sorted((each for each in self.replies if each.reply), key=lambda each: each.is_blank)
        return next(iter(complete + arrived), None)

    async def last_resort(self) -> SampledReply | None:
        """One sample, where none has been sent for."""
        if all(isinstance(each.error, BudgetError) for each in self.replies):
            self.replies.clear()
            await self.draw_all(self.pool[:1], Purpose.SAMPLE, Need.LAST_RESORT)
        return self.best(NOTHING)

    async def choices(self, best: SampledReply, assessment: Assessment) -> list[SampledReply]:
        """As many as `n` asks for: the best reply, then the other samples, the leading answer's first."""
        if (count := self._context.request.choices) == 1:
            return [best]

        def is_fit(each: SampledReply) -> bool:
            return each is not best and each.reply is not None and (best.is_blank or not each.is_blank)

        if (missing := count - 1 - sum(map(is_fit, self.replies))) > 0:
            await self.draw_all([best.sample.source] * missing, Purpose.SAMPLE)
        ranked = [index for candidate in assessment.candidates for index in candidate.samples]
        others = (self.replies[index] for index in dict.fromkeys([*ranked, *range(len(self.replies))]))
        return ([best, *await self.fit([*filter(is_fit, others)])] * count)[:count]

    async def fit(self, replies: Sequence[SampledReply]) -> list[SampledReply]:
        """Those that keep to the request's tools and `response_format`."""
        asked = self._context.request.asked
        if not (asked.offers_tools or asked.wants_json):
            return list(replies)
        unfit = (await self.scoring.by_vote([each.sample for each in replies])).unfit
        return [each for index, each in enumerate(replies) if index not in unfit]

    async def review(self, first: SampledReply, feedback: str | None) -> SampledReply:
        """The model's second turn on its own reply."""
        source, body = first.sample.source, self.form.body
        body = body | {"messages": [*body["messages"], *prompts.reflection_turn(first.written, feedback)]}
        ask = Ask(self._context.routing.models[source], body, Purpose.REFLECT, self._deadline, Need.OPTIONAL)
        return self.form.read(source, (await self._context.calls.complete(ask)).split()[0])

    def tell_of_copies(self, assessment: Assessment) -> None:
        for source in assessment.copied:
            log.warning("samples are identical, so their agreement means nothing", model=source)
            self._context.services.observer.copies(source)

    async def recorded(self, replies: Sequence[SampledReply]) -> list[Json]:
        read = await self.scoring.by_vote([each.sample for each in replies])
        fits = (chain.complete or read.unfinished for chain in read.chains)
        return [each.recorded(is_fit=is_fit) for each, is_fit in zip(replies, fits, strict=True)]

    async def _add(self, wave: Wave, sources: Sequence[str]) -> None:
        self.replies += await wave.draw(sources, self.drawn)


def _is_outage(error: UpstreamError) -> bool:
    """A prompt that is too long for a small model is no fault of the model's."""
    return error.status not in (400, 413, 422)
