"""Two baselines in which a model judges its own reply: p(true), and a stated confidence."""

import math
import re

from allroads.backends import UpstreamError
from allroads.backends.replies import Completion
from allroads.confidence.samples import Sample
from allroads.engine import Engine
from allroads.recording.format import SelfReport

_REQUESTS = {
    "p_true": "Is the proposed answer correct? Reply with one word: True or False.",
    "verbalised": "How likely is the proposed answer to be correct? Reply with one number from 0 to 100.",
}
REPLY_TOKENS = 16


async def ask(engine: Engine, kind: SelfReport, question: str, sample: Sample) -> float | None:
    """The confidence of the model that wrote `sample`; None where its reply states none."""
    proposed = f"{sample.reasoning}\n\n{sample.text}".strip()
    content = f"Question:\n{question}\n\nProposed answer:\n{proposed}\n\n{_REQUESTS[kind]}"
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": REPLY_TOKENS}
    if kind == "verbalised":
        return read_verbalised(await engine.call(sample.source, body))
    try:
        return read_p_true(await engine.call(sample.source, body | {"logprobs": True, "top_logprobs": 5}))
    except UpstreamError as error:
        if "logprob" not in f"{error.message} {error.param}".lower():
            raise
        return read_p_true(await engine.call(sample.source, body))


def _word(token: str) -> str:
    return token.strip(" \n*\"'.▁Ġ").lower()


def read_p_true(completion: Completion) -> float | None:
    """The probability of "True" against "False" (Kadavath et al., 2022); 1 or 0 without log-probabilities."""
    choice = completion.first
    for position in (choice.raw.get("logprobs") or {}).get("content") or ():
        if _word(position["token"]) in {"true", "false"}:
            options = [
                (_word(o["token"]), math.exp(o["logprob"]))
                for o in position.get("top_logprobs") or ()
                if o["logprob"] is not None
            ]
            true, false = (sum(p for word, p in options if word == wanted) for wanted in ("true", "false"))
            if true + false:
                return true / (true + false)
    said = re.search(r"\b(true|false)\b", choice.content, re.IGNORECASE)
    return float(said[1].lower() == "true") if said else None


def read_verbalised(completion: Completion) -> float | None:
    said = re.search(r"(\d+(?:\.\d+)?)\s*(%?)", completion.first.content)
    if not said or (number := float(said[1])) > 100:
        return None
    is_fraction = "." in said[1] and number <= 1 and not said[2]
    return number if is_fraction else number / 100
