"""What is said of a finished request: to its client, and in the decision log."""

import time
from dataclasses import asdict, dataclass

from allroads.backends.shapes import new_usage
from allroads.confidence.samples import Sample
from allroads.engine.calls import Call, total_cost
from allroads.engine.deliberation import Ruling
from allroads.engine.request import Caller, ChatRequest
from allroads.schema import Json
from allroads.state import Decision


@dataclass(frozen=True, slots=True)
class Account:
    caller: Caller
    ruling: Ruling
    samples: list[Sample]
    served_by: str
    calls: list[Call]

    @property
    def confidence(self) -> float | None:
        leader = self.ruling.assessment.leader
        return round(leader.confidence, 6) if leader else None

    @property
    def answer(self) -> str | None:
        leader = self.ruling.assessment.leader
        is_whole_reply = self.ruling.reason.startswith("open-ended")
        return leader.answer if leader and not is_whole_reply else None

    @property
    def usage(self) -> Json:
        return new_usage(
            sum(c.prompt_tokens for c in self.calls), sum(c.completion_tokens for c in self.calls)
        )

    @property
    def large_tokens(self) -> int | None:
        """Of the escalation, if there was one."""
        escalations = (call for call in self.calls if call.purpose == "escalate")
        return next((call.prompt_tokens + call.completion_tokens for call in escalations), None)

    def report(self) -> Json:
        """The `allroads` object."""
        cost = total_cost(self.calls)
        return {
            "id": self.caller.id,
            "action": self.ruling.action,
            "confidence": self.confidence,
            "answer": self.answer,
            "samples": len(self.samples),
            "served_by": self.served_by,
            "cost_usd": cost and round(cost, 12),
            "degraded": self.ruling.degraded,
            "reason": self.ruling.reason,
            "usage": self.usage,
        }

    def decision(
        self,
        route: str,
        large_cost: float | None,
        latency_ms: float,
        text: Json | None,
        *,
        shadow: bool = False,
    ) -> Decision:
        usage = self.usage
        return Decision(
            id=self.caller.id,
            time=time.time(),
            route=route,
            client=self.caller.key.client if self.caller.key else None,
            action=self.ruling.action,
            reason=self.ruling.reason,
            confidence=self.confidence,
            samples=len(self.samples),
            votes=tuple(len(candidate.samples) for candidate in self.ruling.assessment.candidates),
            served_by=self.served_by,
            degraded=self.ruling.degraded,
            shadow=shadow,
            prompt_tokens=usage["prompt_tokens"],
            completion_tokens=usage["completion_tokens"],
            cost_usd=total_cost(self.calls),
            large_cost_usd=large_cost,
            latency_ms=latency_ms,
            text=text,
        )

    def text(self, request: ChatRequest, reply: Json) -> Json:
        message = reply["choices"][0]["message"]
        return {
            "question": request.question,
            "answer": self.answer,
            "reply": message.get("content") or str(message.get("tool_calls") or ""),
            "answers": [
                candidate.to_json() for candidate in self.ruling.assessment.candidates if self.answer
            ],
            "samples": [asdict(sample) for sample in self.samples],
        }
