"""Grading a served reply against the true answer, as its route compared answers."""

from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample, calls_in
from allroads.engine.context import Context
from allroads.engine.sampling.replies import UNFINISHED
from allroads.models.replies.parse import Choice
from allroads.policy.settings import PolicySettings
from allroads.schema import Json


def how_to_grade(context: Context, served: Choice) -> Json:
    """Kept with a decision's text, since the route may change before feedback comes."""
    return _by_rules(context.route.policy_settings if context.route else None) | {
        "tool_calls": served.tool_calls,
        "is_whole": served.finish_reason not in UNFINISHED,
    }


def grade(text: Json, truth: str, rules: PolicySettings | None) -> bool | None:
    """None where the two cannot be compared. `rules` stand in for what format 1 did not keep. It blocks."""
    how = text.get("grading") or _by_rules(rules)
    calls = calls_in(how.get("tool_calls") or ())
    sample = Sample("" if calls else text["reply"], tool_calls=calls, usable=how.get("is_whole", True))
    asked = RequestView(text.get("request") or text["question"])
    return Comparison(asked, how["answer_pattern"], how["json_fields"]).is_right(sample, truth)


def _by_rules(rules: PolicySettings | None) -> Json:
    return {
        "answer_pattern": rules and rules.answer_pattern,
        "json_fields": rules.json_fields if rules else (),
    }
