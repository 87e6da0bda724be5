"""Grading a served reply against the true answer, as its route compared answers."""

from allroads.backends.replies import Choice
from allroads.confidence import structured
from allroads.confidence.answers import AnswerReader
from allroads.confidence.replies import split_thinking
from allroads.confidence.samples import Sample
from allroads.confidence.truth import is_right
from allroads.engine.context import Context
from allroads.engine.samples import UNFINISHED
from allroads.policy.settings import PolicySettings
from allroads.schema import Json


def how_to_grade(context: Context, served: Choice) -> Json:
    """Kept with a decision's text, since the route may change before feedback comes."""
    return _by_rules(context.route.rules if context.route else None) | {
        "is_json": context.request.wants_json,
        "tool_calls": served.tool_calls,
        "is_whole": served.finish_reason not in UNFINISHED,
    }


def grade(text: Json, truth: str, rules: PolicySettings | None) -> bool | None:
    """None where the two cannot be compared. `rules` stand in for what format 1 did not keep. It blocks."""
    how = text.get("grading") or _by_rules(rules)
    reply, canonical = text["reply"], None
    if how.get("tool_calls"):
        canonical = structured.canonical_calls(how["tool_calls"], {})
    elif how.get("is_json", any(sample["canonical"] for sample in text["samples"])):
        canonical = structured.canonical_json(split_thinking(reply)[1], how["json_fields"])
        if canonical is None:
            return False if "is_json" in how else None
    sample = Sample(reply, canonical=canonical, usable=how.get("is_whole", True))
    return is_right(AnswerReader(text["question"], how["answer_pattern"]), sample, truth, how["json_fields"])


def _by_rules(rules: PolicySettings | None) -> Json:
    return {
        "answer_pattern": rules and rules.answer_pattern,
        "json_fields": rules.json_fields if rules else (),
    }
