"""Where in a reply its final answer is."""

import re

from allroads.confidence.answers.marked import find_marked
from allroads.confidence.answers.meaning import Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.sentences import sentences
from allroads.confidence.answers.statements import corrected, read_statement
from allroads.confidence.answers.unmarked import find_unmarked
from allroads.confidence.replies import json_fields

_NEXT_QUESTION = re.compile(
    r"\n[#* ]{0,6}(?:(?:(?:New |Next )?(?:Question|Problem|Exercise)|Q|User|Human|Pregunta|Frage|问题)"
    r" ?\d{0,3}\**[:：]"
    r"|The following are multiple)"
)
_PROSE_FENCES = ("", "json", "jsonc", "text", "txt", "plaintext", "markdown", "md", "latex", "math", "output")
_CODE_LINE = re.compile(
    r"^[ \t]{0,16}(?:def|class|import|function|const|let|var|return|print|console)\b", re.MULTILINE
)
_MAX_PARTS = 4
_SHORT_FIELD_CHARS = 40


def find_answer(text: str, question: Question) -> Meaning | None:
    """The answer of a reply without its thinking."""
    text, has_code = _without_code(text)
    # A model may go on to invent the next question, but it may also begin by repeating this one.
    parts = _NEXT_QUESTION.split(text, _MAX_PARTS)
    for part in parts:
        if meaning := _stated(part, question):
            return meaning
        if len(parts) > 1 and (meaning := find_unmarked(part.strip(), question)):
            return meaning
    if has_code and not question.wants_number:
        return None
    if text.lstrip("`json \n").startswith("{") and '":' in text:
        fields = json_fields(text)
        return None if "answer" in fields else find_unmarked(fields.get("reasoning", ""), question)
    return find_unmarked(text.strip(), question) if len(parts) == 1 else None


def _stated(text: str, question: Question) -> Meaning | None:
    field = json_fields(text).get("answer")
    if not field:
        return find_marked(text, question)
    if field.startswith('{"'):
        return Meaning("text", field, field)
    is_worked = len(field) > _SHORT_FIELD_CHARS and len(sentences(field)) > 1
    meaning = (find_marked(field, question) or find_unmarked(field, question)) if is_worked else None
    if not meaning and not (question.wants_prose and len(field) > _SHORT_FIELD_CHARS):
        meaning = read_statement(field, question)
    if not meaning:
        return find_marked(text, question)
    after = text[text.find("}", text.rfind(field[-20:]) + len(field[-20:])) :]
    later = find_marked(after, question) if len(after) > 12 else None
    return later if later and later.kind == meaning.kind else corrected(meaning, after, question)


def _without_code(text: str) -> tuple[str, bool]:
    if "```" not in text:
        return text, False
    parts = text.split("```")
    has_code = False
    for index in range(1, len(parts), 2):
        language, newline, body = parts[index].partition("\n")
        language = language.strip().lower()
        if not newline or not language.replace("+", "").replace("#", "").isalnum():
            is_code = not language and bool(_CODE_LINE.search(body))
            body = parts[index]
        else:
            is_code = language not in _PROSE_FENCES
        has_code |= is_code
        parts[index] = "" if is_code else body
    return "\n".join(parts), has_code
