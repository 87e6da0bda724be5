"""A small model's replies: how they are asked for, and how they are read."""

import asyncio
from dataclasses import dataclass

from allroads.backends import UpstreamError
from allroads.backends.shapes import is_blank, new_usage
from allroads.confidence import structured
from allroads.confidence.replies import split_thinking
from allroads.confidence.samples import Sample
from allroads.engine import prompts
from allroads.engine.calls import written_tokens
from allroads.engine.request import ChatRequest
from allroads.policy.settings import PolicySettings
from allroads.schema import Json
from allroads.wire import estimate_tokens

# Each of these can make every sample the same.
_NOT_FOR_SAMPLES = ("n", "seed", "temperature", "top_p", "top_k", "min_p")


@dataclass(frozen=True, slots=True)
class Draft:
    sample: Sample
    reply: Json | None = None
    """A completion with one choice, as the client would get it. None if the call failed."""
    written: str = ""
    """The text as the model wrote it, steps included."""
    error: UpstreamError | None = None

    @classmethod
    def failed(cls, source: str, error: UpstreamError) -> "Draft":
        return cls(Sample(usable=False, source=source), error=error)

    @property
    def finish_reason(self) -> str:
        return str(self.reply["choices"][0]["finish_reason"]) if self.reply else "error"

    @property
    def is_empty(self) -> bool:
        return self.reply is None or is_blank(self.reply["choices"][0])

    def tokens(self, kind: str) -> int:
        return int(self.reply["usage"][f"{kind}_tokens"]) if self.reply else 0

    def recorded(self) -> Json:
        """As a reply in a recording."""
        sample = self.sample
        refused = not sample.usable and self.finish_reason not in ("length", "content_filter")
        return {
            "model": sample.source,
            "text": sample.text,
            "reasoning": sample.reasoning,
            "canonical": sample.canonical,
            "finish_reason": "error" if refused else self.finish_reason,
            "prompt_tokens": self.tokens("prompt"),
            "completion_tokens": self.tokens("completion"),
        }


class Drafting:
    """The form that one request's samples take."""

    def __init__(self, request: ChatRequest, policy: PolicySettings, *, with_steps: bool = True) -> None:
        self._request = request
        self._policy = policy
        self._asks_for_steps = with_steps and policy.prompt != "as_is" and prompts.can_ask_for_steps(request)

    def body(self, base: Json) -> Json:
        """`base` with the request for steps, if there is one."""
        if not self._asks_for_steps:
            return base
        body = {key: value for key, value in base.items() if key != "stop"}
        for limit in ("max_tokens", "max_completion_tokens"):
            if limit in body:
                body[limit] += prompts.STEP_TOKENS
        return body | {"messages": prompts.asking_for_steps(body["messages"], self._policy.prompt)}

    def sample_body(self, base: Json) -> Json:
        kept = {key: value for key, value in base.items() if key not in _NOT_FOR_SAMPLES}
        return self.body(kept) | {"temperature": self._policy.temperature}

    async def read(self, source: str, reply: Json) -> list[Draft]:
        """One draft for each choice."""
        if len(reply["choices"]) == 1:
            return [await self._read_choice(source, reply)]
        sizes = [written_tokens(choice) + 1 for choice in reply["choices"]]
        prompt, written = reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]
        shares = [new_usage(prompt, round(written * size / sum(sizes))) for size in sizes]
        return [
            await self._read_choice(source, {**reply, "choices": [{**choice, "index": 0}], "usage": usage})
            for choice, usage in zip(reply["choices"], shares, strict=True)
        ]

    async def _read_choice(self, source: str, reply: Json) -> Draft:
        choice, body = reply["choices"][0], self._request.body
        message = choice["message"]
        text = written = message.get("content") or ""
        reasoning = str(message.get("reasoning_content") or message.get("reasoning") or "")
        usable, canonical = choice["finish_reason"] not in ("length", "content_filter"), None
        if message.get("tool_calls") or message.get("function_call"):
            canonical = structured.canonical_calls(message, body)
            usable = usable and canonical is not None
            written = f"{text}\nProposed tool call: {canonical}".strip()
        elif body.get("tool_choice") == "required" or _forces_one_tool(body):
            usable = False
        elif self._request.wants_json:
            canonical = await self._read_json(split_thinking(text)[1])
            usable = usable and canonical is not None
        elif self._asks_for_steps:
            steps, asked_for = prompts.split_steps_from_reply(split_thinking(text)[1])
            if steps or asked_for != text:
                reasoning = "\n\n".join(filter(None, (reasoning, split_thinking(text)[0], steps)))
                text = asked_for
            reply = {**reply, "choices": [self._as_asked(choice, asked_for, reasoning)]}
        return Draft(
            Sample(text, reasoning, canonical=canonical, usable=usable, source=source), reply, written
        )

    async def _read_json(self, text: str) -> str | None:
        canonical = structured.canonical_json(text, self._policy.json_fields)
        wrapper = self._request.body["response_format"].get("json_schema")
        schema = wrapper.get("schema") if isinstance(wrapper, dict) else None
        if canonical is None or not schema:
            return canonical
        return canonical if await asyncio.to_thread(structured.fits_schema, text, schema) else None

    def _as_asked(self, choice: Json, content: str, reasoning: str) -> Json:
        """Move the steps out of the reply, and apply the stops and the limit that they were spared."""
        stops, finish_reason = self._request.body.get("stop", ()), choice["finish_reason"]
        for stop in filter(None, [stops] if isinstance(stops, str) else stops):
            content = content.partition(stop)[0]
        if (limit := self._request.token_limit) and (tokens := estimate_tokens(content)) > limit:
            content, finish_reason = content[: len(content) * limit // tokens], "length"
        message = {**choice["message"], "content": content, "reasoning_content": reasoning or None}
        return {**choice, "message": message, "finish_reason": finish_reason}


def _forces_one_tool(body: Json) -> bool:
    choice = body.get("tool_choice")
    return isinstance(choice, dict) and choice.get("type") in ("function", "custom")
