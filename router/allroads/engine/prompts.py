"""What we add to a conversation: the request for steps, and the request to reflect."""

import re

from allroads.backends.constraints import OUTPUT
from allroads.backends.history import prefill_of
from allroads.confidence.stepwise import GRAPH_PROMPT
from allroads.engine.request import ChatRequest
from allroads.schema import Json

# Added to a client's token limit, which was set with no steps in mind.
_STEP_TOKENS = 1024

_STEPS = """\
First reason in numbered steps ("Step 1:", "Step 2:", ...), one short inference or calculation to a line.
Then write a line that starts with "Final answer:", followed by your whole reply, in the form asked for."""
INSTRUCTIONS = {"steps": _STEPS, "graph": GRAPH_PROMPT}

_REVIEW = (
    "Review your reply above. Check each step of its reasoning against the question, and look for a mistake."
)
_REWRITE = """\
If you find a mistake, correct it; if not, keep your answer. Then give your complete reply again, in the \
form that was asked for, as if for the first time and without mentioning this review."""

_FINAL_LINE = re.compile(r"^[ \t#*_>-]{0,8}final answer[*_]{0,2} ?:(?:\*\*|__)?[ \t]*", re.I | re.M)


def can_ask_for_steps(request: ChatRequest) -> bool:
    """Steps would break JSON, a prefill or a tool call, and log-probabilities would describe them too."""
    return not (
        request.asked.wants_json
        or request.messages[-1]["role"] == "assistant"
        or request.asked.offers_tools
        or request.body.get("logprobs")
        or not OUTPUT.isdisjoint(request.body)
    )


def asking_for_steps(body: Json, prompt: str) -> Json:
    """Without the stops and with a higher limit, which are applied once the steps are out of the reply."""
    body = {key: value for key, value in body.items() if key != "stop"}
    limits = {key: body[key] + _STEP_TOKENS for key in ("max_tokens", "max_completion_tokens") if key in body}
    return body | limits | {"messages": _with_instruction(body["messages"], prompt)}


def _with_instruction(messages: list[Json], prompt: str) -> list[Json]:
    """After the user's words, so that servers can reuse a cached prefix."""
    *earlier, last = messages
    instruction, content = INSTRUCTIONS[prompt], last.get("content") or ""
    if last["role"] != "user":
        return [*messages, {"role": "user", "content": instruction}]
    if isinstance(content, list):
        return [*earlier, {**last, "content": [*content, {"type": "text", "text": instruction}]}]
    return [*earlier, {**last, "content": f"{content}\n\n{instruction}"}]


def split_steps_from_reply(text: str) -> tuple[str, str]:
    """The steps, and the reply that was asked for. With no final line, all of the text is the reply."""
    markers = list(_FINAL_LINE.finditer(text))
    if not markers or not (reply := text[markers[-1].end() :].strip()):
        return "", text
    if markers[-1][0].count("**") == 1:
        reply = reply.replace("**", "", 1)
    return text[: markers[-1].start()].strip(), reply


def reflecting(body: Json, reply: str, feedback: str | None) -> Json:
    """A prefill starts the first reply, and the second again, so that the second too can follow it."""
    request = "\n\n".join(part for part in (_REVIEW, feedback, _REWRITE) if part)
    prefill, messages = prefill_of(body), body["messages"]
    earlier, again = (messages[:-1], messages[-1:]) if prefill else (messages, [])
    # Some servers repeat the prefill themselves.
    first = {"role": "assistant", "content": prefill + reply.removeprefix(prefill)}
    return body | {"messages": [*earlier, first, {"role": "user", "content": request}, *again]}
