"""Where in a reply its final answer is."""

import re
from collections import Counter

from allroads.confidence.answers.marked import find_marked
from allroads.confidence.answers.numerals import values
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.sentences import sentences
from allroads.confidence.answers.statements import Found, corrected, read_statement
from allroads.confidence.answers.unmarked import CALCULATION, find_unmarked
from allroads.confidence.replies import json_fields

_NEXT_QUESTION = re.compile(
    r"\n[#* ]{0,6}(?:(?:(?:New |Next )?(?:Question|Problem|Exercise)|Q|User|Human|Pregunta|Frage|问题)"
    r" ?\d{0,3}\**[:：]"
    r"|The following are multiple)"
)
_NUMBERED = re.compile(r"^\W*(?:step \d+|\d+\.$)", re.IGNORECASE)
_MAX_PARTS = 4
_SHORT_FIELD_CHARS = 40


def find_answer(text: str, question: Question) -> Found | None:
    """The answer of a reply without its thinking and its code."""
    # A model may go on to invent the next question, but it may also begin by repeating this one.
    parts = _NEXT_QUESTION.split(text, _MAX_PARTS)
    for part in parts:
        fields = json_fields(part)
        found = _in_field(fields["answer"], part, question) if "answer" in fields else None
        if found := found or find_marked(part, question):
            return found
        if "answer" not in fields and (found := _unmarked(fields.get("reasoning", part.strip()), question)):
            return found
    return None


def _in_field(field: str, text: str, question: Question) -> Found | None:
    is_worked = len(field) > _SHORT_FIELD_CHARS and len(sentences(field)) > 1
    found = (find_marked(field, question) or _unmarked(field, question)) if is_worked else None
    if not found and not (question.wants_prose and len(field) > _SHORT_FIELD_CHARS):
        found = Found(meaning, field) if (meaning := read_statement(field, question)) else None
    if not found:
        return None
    after = text[text.find("}", text.rfind(field[-20:]) + len(field[-20:])) :]
    if len(after) <= 12:
        return found
    later = find_marked(after, question)
    if later and later.meaning.kind == found.meaning.kind:
        return later
    return corrected(found._replace(said=f"{found.said}\n{after[1:]}"), question)


def _unmarked(text: str, question: Question) -> Found | None:
    if not (meaning := find_unmarked(text, question)):
        return None
    result = values(meaning.shown)
    # What comes before a result is working only if there is a sum in it, or the result is not a given one.
    if CALCULATION.search(text) or (
        question.numbers and not question.has_sources and not result <= question.numbers
    ):
        stating = [sentence for sentence in sentences(text) if result & values(sentence)]
        start = text.rfind(stating[-1]) if stating else 0
        counts = Counter(
            value for sentence in sentences(text) for value in values(_NUMBERED.sub("", sentence))
        )
        unused = {value for value in values(text[:start]) if counts[value] == 1} - question.numbers
        return Found(meaning, text[start:], is_marked=False, unused=frozenset(unused))
    return Found(meaning, text, is_marked=False)
