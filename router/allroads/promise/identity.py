"""What a promise's evidence is about. When any of it changes, the evidence starts anew."""

import hashlib

from allroads.confidence import comparers
from allroads.config import Config
from allroads.wire import dumps

_SHAPES_REPLIES = {"model", "base_url", "params", "drop_params"}
_SHAPES_COMPARISON = {"answer_pattern", "json_fields", "prompt", "temperature", "open_ended"}


def promise_id(config: Config, name: str) -> str:
    route = config.routes[name]
    assert route.promise
    roles = {
        role: [
            (model, config.models[model].model_dump(include=_SHAPES_REPLIES, exclude_defaults=True))
            for model in models
        ]
        for role, models in route.model_names.items()
        if role in ("sample", "ladder", "escalate_to", "grader")
    }
    comparing = route.policy.model_dump(include=_SHAPES_COMPARISON, exclude_defaults=True)
    about = name, route.promise.model_dump(), roles, comparing, comparers.VERSION
    return f"promise-{hashlib.sha256(dumps(about)).hexdigest()[:16]}"
