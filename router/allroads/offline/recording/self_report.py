"""A baseline in which a model states its confidence in its own reply."""

import re

from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.engine import Engine
from allroads.models.compat.constraints import privacy_of
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_REQUEST = "How likely is the proposed answer to be correct? Reply with one number from 0 to 100."
REPLY_TOKENS = 16


async def ask_verbalised(engine: Engine, route: str, request: Json, sample: Sample) -> float | None:
    """The confidence of the model that wrote `sample`; None where its reply states none."""
    proposed = f"{sample.reasoning}\n\n{sample.text}".strip()
    content = f"Question:\n{RequestView(request).text}\n\nProposed answer:\n{proposed}\n\n{_REQUEST}"
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": REPLY_TOKENS}
    return read_verbalised(await engine.call(sample.source, body | privacy_of(request), route))


def read_verbalised(completion: Completion) -> float | None:
    said = re.search(r"(\d+(?:\.\d+)?)\s*(%?)", completion.first.content)
    if not said or (number := float(said[1])) > 100:
        return None
    is_fraction = "." in said[1] and number <= 1 and not said[2]
    return number if is_fraction else number / 100
