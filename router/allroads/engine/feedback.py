"""Grading a served reply against the true answer that a client sends as feedback."""

from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample, calls_in
from allroads.engine.context import Context
from allroads.engine.sampling.replies import UNFINISHED
from allroads.models.replies.parse import Choice
from allroads.policy.settings import PolicySettings
from allroads.schema import Json


def how_to_grade(context: Context, served: Choice) -> Json:
    """What `grade` needs to know.

    It is logged with the text, as the route may change before feedback comes.
    """
    return _comparison_settings(context.route.policy_settings if context.route else None) | {
        "tool_calls": served.tool_calls,
        "is_whole": served.finish_reason not in UNFINISHED,
    }


def grade(text: Json, truth: str, settings: PolicySettings | None) -> bool | None:
    """Whether a logged reply gives the true answer, or None if that cannot be told. It blocks.

    The route's current `settings` are used for a record of format 1, which did not store its own.
    """
    how = text.get("grading") or _comparison_settings(settings)
    calls = calls_in(how.get("tool_calls") or ())
    sample = Sample("" if calls else text["reply"], tool_calls=calls, usable=how.get("is_whole", True))
    asked = RequestView(text.get("request") or text["question"])
    return Comparison(asked, how["answer_pattern"], how["json_fields"]).is_right(sample, truth)


def _comparison_settings(settings: PolicySettings | None) -> Json:
    return {
        "answer_pattern": settings and settings.answer_pattern,
        "json_fields": settings.json_fields if settings else (),
    }
