"""Everything that the small models do for one request: sample, score, and perhaps reflect."""

import time
from dataclasses import dataclass, replace

from allroads.backends import UpstreamError
from allroads.confidence.samples import Assessment, Sample
from allroads.engine import prompts
from allroads.engine.budgets import Pressure
from allroads.engine.calls import Calls
from allroads.engine.drafts import Draft, Drafting
from allroads.engine.overrides import ReadOnlyHistory
from allroads.engine.request import ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.engine.sampling import Sampler
from allroads.engine.scoring import Judge, Scoring
from allroads.engine.services import Services
from allroads.engine.thought_signatures import without_signatures
from allroads.logs import log
from allroads.policy.protocol import Draw, History, Seen, Verdict

_NOTHING = Assessment((), ())
# The rest of the deadline is kept for the large model.
_SMALL_MODELS_SHARE = 0.6
# Servers count tokens in their own ways, so a cut this near to the client's limit is taken to be by it.
_LIMIT_SLACK_TOKENS = 256


@dataclass(frozen=True, slots=True)
class Ruling:
    action: str
    reason: str
    assessment: Assessment = _NOTHING
    draft: Draft | None = None
    """What to serve; for an escalation, what to fall back on."""
    degraded: bool = False


class Deliberation:
    def __init__(
        self, services: Services, routing: Routing, route: Route, request: ChatRequest, calls: Calls
    ) -> None:
        self.route = route
        self.calls = calls
        self._services = services
        self._models = routing.models
        self._request = request
        self._body = without_signatures(request.body)
        self._drafting = Drafting(request, route.rules)
        self._history = self._history_of(route.name)
        self._decided: tuple[Seen, Verdict] | None = None
        share = _SMALL_MODELS_SHARE if route.settings.escalate_to else 1
        self._deadline = time.monotonic() + share * calls.allowance.seconds_left
        self.sampler = Sampler(
            routing.models, self._drafting, self._body, routing.config.limits.straggler_seconds
        )
        judge = None
        if route.rules.matcher == "llm":
            judge = Judge(
                routing.models[route.settings.judge or route.settings.sample[0]], calls, self._deadline
            )
        self.scoring = Scoring(services, request.question, route.rules, judge)

    @property
    def samples(self) -> list[Sample]:
        return [draft.sample for draft in self.sampler.drafts]

    async def run(self, pressure: Pressure) -> Ruling:
        allowance = self.calls.allowance
        allowance.retries_held_back = 1 if self.route.settings.escalate_to and allowance.retries > 1 else 0
        ruling = await self._decide(pressure)
        if pressure == Pressure.SPENT:
            # A lone sample has no confidence to report.
            ruling = Ruling("accept", "the budget is spent", draft=ruling.draft, degraded=True)
        elif pressure and ruling.action != "accept":
            ruling = replace(ruling, action="accept", reason="the budget is nearly spent", degraded=True)
        elif ruling.action == "reflect":
            ruling = await self._reconsider(ruling)
        if ruling.action == "escalate" and not self.route.settings.escalate_to:
            ruling = replace(ruling, action="accept")
        allowance.retries_held_back = 0
        for model in self.sampler.copiers():
            log.warning("samples are identical, so their agreement means nothing", model=model)
            self._services.observer.copies(model)
        return ruling

    def settle(self, large_tokens: int | None) -> None:
        if self._decided:
            self.route.policy.settle(*self._decided, large_tokens, self._history)

    async def fall_back(self) -> Draft | None:
        """One sample, for when the policy went straight to a large model that then failed."""
        await self.sampler.draw(self.route.settings.sample[:1], self.calls, self.calls.allowance.deadline)
        return self._best(_NOTHING)

    async def reflect(self, draft: Draft, feedback: str | None) -> Draft:
        body = {key: value for key, value in self._body.items() if key != "n"}
        body = self._drafting.body(body)
        body["messages"] = [*body["messages"], *prompts.reflection_turn(draft.written, feedback)]
        source = draft.sample.source
        reply = await self.calls.complete(self._models[source], body, "reflect", self._deadline)
        return (await self._drafting.read(source, reply))[0]

    async def _decide(self, pressure: Pressure) -> Ruling:
        policy, pool = self.route.policy, self.route.settings.sample
        move = policy.first(self._request.prompt_tokens, self._history)
        if pressure:
            sources = move.sources if isinstance(move, Draw) else pool[:1]
            move = Draw(sources[: 1 if pressure == Pressure.SPENT else 2])
        seen = self._seen(_NOTHING)
        while isinstance(move, Draw):
            await self.sampler.draw(move.sources, self.calls, self._deadline)
            if not any(draft.reply for draft in self.sampler.drafts):
                # An outage says nothing about the question, so it stays out of the window.
                asked = {sample.source for sample in self.samples}
                if not (untried := tuple(name for name in pool if name not in asked)):
                    return Ruling("escalate", "every sample failed")
                move = Draw(untried[: len(move.sources)])
                continue
            seen = self._seen(await self.scoring.assess(self.samples))
            if seen.assessment.leader is None and (ruling := await self._without_answers(seen.assessment)):
                return ruling
            if pressure:
                move = policy.conclude(seen, ReadOnlyHistory(self._history))
            elif time.monotonic() >= self._deadline:
                move = policy.conclude(seen, self._history)
            else:
                move = policy.next(seen, self._history)
        self._decided = None if pressure else (seen, move)
        assessment = move.assessment or seen.assessment
        return Ruling(move.action, move.reason, assessment, self._best(assessment))

    async def _without_answers(self, assessment: Assessment) -> Ruling | None:
        if assessment.open_ended:
            choice = self.route.rules.open_ended
            if choice != "consensus":
                return Ruling(choice, "open-ended", assessment, self._best(assessment))
            agreed = await self.scoring.consensus(self.samples)
            verdict = self.route.policy.conclude(
                self._seen(agreed), self._history_of(f"{self.route.name}/open-ended")
            )
            return Ruling(verdict.action, f"open-ended, {verdict.reason}", agreed, self._best(agreed))
        limit = self._request.token_limit
        arrived = [draft for draft in self.sampler.drafts if draft.reply]
        cut = [
            draft
            for draft in arrived
            if limit
            and draft.finish_reason == "length"
            and limit - draft.tokens("completion") <= _LIMIT_SLACK_TOKENS
        ]
        if cut and len(cut) + sum(chain.complete for chain in assessment.chains) == len(arrived):
            return Ruling("accept", "cut by the client's token limit", assessment, self._best(assessment))
        return None

    async def _reconsider(self, ruling: Ruling) -> Ruling:
        settings, assessment = self.route.rules.reflection, ruling.assessment
        if ruling.draft is None or assessment.leader is None:
            return replace(ruling, action="escalate")
        served = assessment.leader.samples[0]
        feedback = await self.scoring.feedback(assessment, served) if settings.feedback == "step" else None
        try:
            second = await self.reflect(ruling.draft, feedback)
        except UpstreamError:
            return replace(ruling, degraded=True)
        together = await self.scoring.by_vote([*self.samples, second.sample])
        reflected, position = together.chains[-1], len(together.chains) - 1
        if not (reflected.answer is not None or (reflected.complete and together.open_ended)):
            supported, ruling = False, replace(ruling, degraded=True)
        else:
            supported = all(candidate.samples != (position,) for candidate in together.candidates)
            ruling = replace(ruling, draft=second)
        if settings.escalate_unsupported and not supported:
            return replace(
                ruling, action="escalate", reason="no sample supports the reflection", degraded=False
            )
        return ruling

    def _best(self, assessment: Assessment) -> Draft | None:
        """A reply with the leading answer; else a complete one; else any that has something in it."""
        drafts = self.sampler.drafts
        if assessment.leader:
            return drafts[assessment.leader.samples[0]]
        complete = [draft for draft, chain in zip(drafts, assessment.chains, strict=False) if chain.complete]
        arrived = sorted((draft for draft in drafts if draft.reply), key=lambda draft: draft.is_empty)
        return next(iter(complete + arrived), None)

    def _seen(self, assessment: Assessment) -> Seen:
        drafts = self.sampler.drafts
        prompt_tokens = next((draft.tokens("prompt") for draft in drafts if draft.reply), None)
        return Seen(
            assessment,
            tuple(draft.sample.source for draft in drafts),
            self.sampler.waves,
            prompt_tokens or self._request.prompt_tokens,
            tuple(draft.tokens("completion") for draft in drafts),
        )

    def _history_of(self, name: str) -> History:
        history = self._services.store.history(name)
        return history if self.route.learns else ReadOnlyHistory(history)
