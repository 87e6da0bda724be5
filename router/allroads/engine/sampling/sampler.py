"""One request's live samples: drawn, scored and chosen from."""

import asyncio
import contextlib
import random
import time
from collections.abc import Collection, Sequence

from allroads.confidence.samples import Assessment, Kind, Sample
from allroads.engine.context import Context
from allroads.engine.money.budgets import BudgetError, SpendPriority
from allroads.engine.money.calls import CallSpec
from allroads.engine.request.routes import Route
from allroads.engine.sampling import prompts, self_check
from allroads.engine.sampling.early_stream import EarlyStream
from allroads.engine.sampling.replies import SampledReply, SampleForm
from allroads.engine.sampling.scoring import JudgeModel, RequestScorer
from allroads.engine.sampling.wave import LateError, Wave, WaveTiming
from allroads.engine.tracing import current_span
from allroads.logs import log
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.policy.protocol import Draw, PolicyInput
from allroads.policy.signals.prior import buckets_of

NOTHING = Assessment((), ())
# The rest of the deadline is kept for the large model.
_SMALL_MODELS_SHARE = 0.6
_WAVE_NEAR_A_CAP = 2
_MOST_LATE_WAVES = 3


class Sampler:
    """The `Samples` of the cascade."""

    def __init__(
        self,
        context: Context,
        route: Route,
        after: "Sampler | None" = None,
        opening: EarlyStream | None = None,
    ) -> None:
        """`after` is the request's earlier sampler, whose samples this one goes on from."""
        calls, request, judge = context.calls, context.request, None
        self.pool, self.ladder = route.settings.sample, route.settings.ladder
        self.replies: list[SampledReply] = list(after.replies) if after else []
        self._late: list[str] = list(after._late) if after else []
        """The sources of the samples that were left behind, and are not held against the others."""
        self._late_waves = 0
        self.wants_logprobs: bool = after.wants_logprobs if after else False
        self.self_checking: list[str] = list(after.self_checking) if after else []
        """The models whose self-checks the policy has asked for."""
        is_own_loop = context.services.signers.is_own_loop(request.messages, route.settings.sample)
        self.form = SampleForm(request, route.policy_settings, is_own_loop=is_own_loop)
        self._context = context
        self._seed = request.body.get("seed", random.getrandbits(62))
        self._pace, self._opening = WaveTiming(), opening
        has_prior = route.policy_settings.tuned and route.policy_settings.tuned.priors
        self._prompt_buckets = buckets_of(request.asked) if has_prior else ()
        self._assessed: tuple[list[Sample], Assessment] = [], NOTHING
        share = _SMALL_MODELS_SHARE if route.settings.escalate_to else 1
        self._deadline = calls.started + share * (calls.deadline - calls.started)
        if route.policy_settings.matcher == "llm":
            model = context.routing.models[route.settings.judge_model]
            judge = JudgeModel(model, calls, self._deadline, SpendPriority.OPTIONAL, request.body)
        seconds = context.routing.config.limits.scoring_seconds
        self.scoring = RequestScorer(
            context.services.threads, seconds, request.asked, route.policy_settings, judge
        )

    @property
    def samples(self) -> list[Sample]:
        return [each.sample for each in self.replies]

    @property
    def drawn(self) -> int:
        """How many samples were asked for. A rung's reply is none."""
        return len(self.replies) - self.rungs_asked + len(self._late)

    @property
    def rungs_asked(self) -> int:
        return sum(each.sample.source in self.ladder for each in self.replies)

    @property
    def able_rungs(self) -> list[str]:
        models, request = self._context.routing.models, self._context.request
        return [name for name in self.ladder if not request.obstacle_for(models[name].settings)]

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
        return self.were_refused or self.scoring.ran_out_of_time or any(map(is_outage, self.errors))

    @property
    def may_draw_more(self) -> bool:
        return time.monotonic() < self._deadline and self._context.budgets.allows(SpendPriority.OPTIONAL)

    async def draw(self, wanted: Draw) -> None:
        self.wants_logprobs |= wanted.logprobs
        self.self_checking += wanted.self_check
        sources: Sequence[str] = wanted.sources
        if not self._context.budgets.allows(SpendPriority.OPTIONAL):
            sources = sources[:_WAVE_NEAR_A_CAP]
        arrived = (each.sample.source for each in self.replies if each.reply)
        punctual = next((source for source in arrived if source in self.pool), None)
        sources = [punctual if punctual and source in self._late else source for source in sources]
        wave = Wave(
            self._context,
            self.form,
            self._seed,
            self._deadline,
            self._pace,
            wants_logprobs=wanted.logprobs,
            opening=None if self.replies else self._opening,
        )
        try:
            await self._add(wave, sources)
        except asyncio.CancelledError:
            self._late += [source for source in sources if source not in self.ladder]
            raise
        # A slow sample says nothing of the answer. The policy may draw another, of a model that was in time.
        late = [each for each in self.replies if isinstance(each.error, LateError)]
        if late and self._late_waves < _MOST_LATE_WAVES:
            self._late_waves += 1
            self._late += [each.sample.source for each in late]
            self.replies = [each for each in self.replies if not isinstance(each.error, LateError)]
        if wanted.self_check:
            # A check is one token, so one that takes longer than whole replies did is not waited for.
            slowest = max((call.seconds for call in self._context.calls.ledger.calls), default=0)
            seconds = WaveTiming(0, slowest).patience(self._context.routing.config.limits.straggler_seconds)
            await self.check(wanted.self_check, min(seconds, self._deadline - time.monotonic()))

    async def draw_all(
        self,
        sources: Sequence[str],
        purpose: Purpose,
        need: SpendPriority = SpendPriority.REPLY,
        *,
        logprobs: bool = False,
    ) -> None:
        """Outside the policy's waves: none is left behind, and the whole deadline applies."""
        deadline = self._context.calls.deadline
        await self._add(
            Wave(self._context, self.form, self._seed, deadline, None, purpose, need, logprobs), sources
        )

    def take_in(self, source: str, reply: Completion) -> SampledReply:
        """The reply of a call that went on after its wave was given up."""
        if source in self._late:
            self._late.remove(source)
        self.replies.append(self.form.read(source, reply))
        return self.replies[-1]

    async def check(self, models: Collection[str], seconds: float | None = None) -> list[UpstreamError]:
        """Has these models check their own replies. Gives the failures, which hinder nothing."""
        if any(each.reply for each in self.replies):
            read = await self._assess()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await self_check.check(self._context, self.replies, read, models)
        return []

    async def score(self) -> PolicyInput:
        usages = [each.reply and each.reply.usage for each in self.replies]
        return PolicyInput(
            await self._assess() if any(usages) else NOTHING,
            tuple(each.drawn for each in self.replies),
            next((usage.prompt for usage in usages if usage), 0) or self._context.request.prompt_tokens,
            self._prompt_buckets,
        )

    async def are_cut_by_client(self, assessment: Assessment) -> bool:
        """The start of a text is of use to a reader. An empty reply, or half of a program's input, is not."""
        request = self._context.request
        if not (limit := request.token_limit) or request.asked.offers_tools or request.sets_a_form:
            return False
        pairs = zip(self.replies, assessment.chains, strict=False)
        broken = [each for each, chain in pairs if each.reply and not chain.complete]
        if not (broken and all(each.is_text_cut_at(limit) for each in broken)):
            return False
        read = await self.scoring.by_vote([each.as_if_whole for each in self.replies if each.reply])
        kinds = {chain.kind for chain in read.chains}
        # A limit of a few tokens also cuts a label, which is still an answer that the others must share.
        is_shared = read.leader is not None and len(read.leader.samples) == len(read.chains)
        return kinds == {Kind.PROSE} or (kinds == {Kind.SHORT_ANSWER} and is_shared)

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
            await self.draw_all(self.pool[:1], Purpose.SAMPLE, SpendPriority.LAST_RESORT)
        return self.best(NOTHING)

    async def choices(self, best: SampledReply, assessment: Assessment) -> list[SampledReply]:
        """As many as `n` asks for: the best reply, then the other samples, the leading answer's first."""
        if (count := self._context.request.choices) == 1:
            return [best]

        def is_fit(each: SampledReply) -> bool:
            is_as_good = (best.is_blank or not each.is_blank) and (
                each.sample.usable or not best.sample.usable
            )
            return each is not best and each.reply is not None and is_as_good

        if (missing := count - 1 - sum(map(is_fit, self.replies))) > 0:
            await self.draw_all([best.sample.source] * missing, Purpose.SAMPLE)
        ranked = [index for candidate in assessment.candidates for index in candidate.samples]
        others = (self.replies[index] for index in dict.fromkeys([*ranked, *range(len(self.replies))]))
        return ([best, *await self.fit([*filter(is_fit, others)])] * count)[:count]

    async def fit(self, replies: Sequence[SampledReply]) -> list[SampledReply]:
        """Those that keep to the request's tools and `response_format`, and hold no call that was cut."""
        asked = self._context.request.asked
        if not (asked.offers_tools or asked.wants_json):
            return list(replies)
        whole = [each for each in replies if each.sample.usable or not each.sample.tool_calls]
        unfit = (await self.scoring.by_vote([each.as_if_whole for each in whole])).unfit
        return [each for index, each in enumerate(whole) if index not in unfit]

    async def review(self, first: SampledReply, feedback: str | None) -> SampledReply:
        """The model's second turn on its own reply."""
        source, body = first.sample.source, self.form.body
        body = prompts.reflecting(body, first.written, feedback, self.form.prompt)
        ask = CallSpec(
            self._context.routing.models[source],
            body,
            Purpose.REFLECT,
            self._deadline,
            SpendPriority.OPTIONAL,
        )
        return self.form.read(source, (await self._context.calls.complete(ask)).split()[0])

    def tell_of_copies(self, assessment: Assessment) -> None:
        for source in assessment.copied:
            log.warning("samples are identical, so their agreement means nothing", model=source)
            self._context.services.observer.copies(source)

    async def _assess(self) -> Assessment:
        if (samples := self.samples) != self._assessed[0]:
            self._assessed = samples, await self.scoring.assess(samples)
        return self._assessed[1]

    async def _add(self, wave: Wave, sources: Sequence[str]) -> None:
        with current_span().wave(wave.purpose, sources):
            pooled = [source for source in sources if source not in self.ladder]
            if len(pooled) == len(sources):
                self.replies += await wave.draw(sources, self.drawn)
                return
            # Beside a reply that could be served, a rung is a second opinion.
            need = SpendPriority.OPTIONAL if any(not each.is_blank for each in self.replies) else wave.need
            earlier = [each.sample.source for each in self.replies]
            async with asyncio.TaskGroup() as group:
                rungs = {
                    place: group.create_task(
                        wave.ask_rung(name, need, [*earlier, *sources[:place]].count(name))
                    )
                    for place, name in enumerate(sources)
                    if name in self.ladder
                }
                samples = iter(await wave.draw(pooled, self.drawn))
            self.replies += [rungs[i].result() if i in rungs else next(samples) for i in range(len(sources))]


def is_outage(error: UpstreamError) -> bool:
    """A prompt that is too long for a small model is no fault of the model's."""
    return error.status not in (400, 413, 422)
