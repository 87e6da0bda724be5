"""Finds an answer that the reply marks as such, with "The answer is", a box, a tag or the like.

English marks are tried first, and then those of other languages.
"""

import re
from collections.abc import Iterable, Iterator

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import (
    CORRECTION,
    MAX_LINE_CHARS,
    FoundAnswer,
    read_statement,
    with_later_correction,
)
from allroads.confidence.text.markup import text_in_braces
from allroads.confidence.text.sentences import sentence_ends, sentences

_MAX_MARKS = 12

# Key: the fixed text that the pattern starts with, which makes its search much faster. In a match, the name
# of the group that matched (`lastgroup`) is the kind of mark.
_ENGLISH = {
    "answer": re.compile(
        r"answer(?:(?P<tag>>)|(?P<call>\((?=[\"']|[a-j]\)))|(?P<last>(?=[.!]|\Z))"
        r"|(?P<label>(?:[*_`]{0,3}|(?<!\"answer)\") ?(?:\([^()\n]{1,30}\))?[:：=]|\*{0,2} ?\r?\n| [-–—] )"
        r"|s? (?:(?:to|for) [^\n.:]{1,60}? |here |choice |option )?"
        r"(?:is|are|(?:would|should|must|will|seems to) be|becomes|remains)\b)"
    ),
    "boxed": re.compile(r"boxed(?P<box> ?)(?=[{\d])"),
    "####": re.compile(r"####(?P<hashes> ?)(?=[-$]{0,2}\d[^\n a-z]{0,30} {0,4}(?:\n|$))"),
}
_OTHER = re.compile(
    r"(?:respuesta|réponse|antwort|resposta|risposta|antwoord|odpowiedź|ответ|відповідь|jawaban(?:nya)?|cevap"
    r"|đáp án|svaret|الإجابة|الجواب|उत्तर|答案|答え|回答|正解|정답|答|답)"
    r"(?: (?:finale?|correct[ae]?|correta|corretta|akhir|النهائية|الصحيحة))?"
    r"(?:(?P<label>\*{0,2}\s?[:：])| (?:es|est|ist|lautet|é|è|is|to|adalah|là|är|هي|هو|[-—])(?!\w)"
    r"|应该是|[是为為は은는]|(?<=उत्तर) )"
    r"|(?:correct|best|right|closest) (?:option|choice)(?: is\b|\*{0,2}:)|故选"
    r"|(?:result|conclusion|verdict|solution)(?P<weak>\*{0,2}:)"
)
_DENIED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assume|that|thought|said|think|say) (?:the|my|our)|wrong|incorrect"
    r"|tempting|intuitive|naive|previous|earlier|original|initial|your|common|</?) ?$"
)
_ASSERTED = re.compile(
    r"\b(?:i think|i'd say|(?:conclude|see|means|find|know|say|get|shows?|follows|implies|confident|sure"
    r"|believe|note) that) \w+ $"
)
_SUPPOSED = re.compile(r"\b(?:if|had|otherwise)\b[^.\n]*$")
_NAMED_LAST = re.compile(
    r"(?i:(?:so|thus|hence|therefore),? )?(.+) is (?:the|our|my) (?:correct |final )?answer"
)
_RETHINKS = re.compile(rf"{CORRECTION.pattern}|\b(?:wait|hmm|however|but)\b", re.IGNORECASE)
_DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.DOTALL)


def find_marked(text: str, question: Question) -> FoundAnswer | None:
    """Return the last marked answer, or a later correction of it."""
    lowered = text.replace("İ", "I").lower()
    english = [pattern for literal, pattern in _ENGLISH.items() if literal in lowered]
    found = _answer_of_last_mark(_marks_from_last(lowered, english), text, lowered, question)
    return found or _answer_of_last_mark(_marks_from_last(lowered, [_OTHER]), text, lowered, question)


def _answer_of_last_mark(
    marks: Iterator[re.Match[str]], text: str, lowered: str, question: Question
) -> FoundAnswer | None:
    """Return the answer of the last usable mark.

    Free text after an informal mark counts only as a fallback.
    """
    fallback: tuple[FoundAnswer, int] | None = None
    for mark in marks:
        if not (meaning := _read_mark(text, lowered, mark, question)):
            continue
        found = FoundAnswer(meaning, _text_from_mark(text, mark))
        if meaning.kind != "text" or _is_deliberate_mark(lowered, mark):
            # A later informal mark, as in "Answer: 18. The answer is positive", is only a remark. It replaces
            # this answer only if a word of correction stands between the two.
            if fallback and CORRECTION.search(text, mark.end(), fallback[1]):
                break
            earlier = (
                _read_mark(text, lowered, before, question)
                for before in (marks if mark.lastgroup or question.asks_several else ())
                if (before.lastgroup == mark.lastgroup or question.asks_several)
                and not _RETHINKS.search(text, before.end(), mark.end())
            )
            return with_later_correction(
                FoundAnswer(meaning, found.said, tuple(filter(None, earlier))), question
            )
        if not question.wants_prose:
            fallback = fallback or (found, mark.end())
    return fallback and with_later_correction(fallback[0], question)


def _text_from_mark(text: str, mark: re.Match[str]) -> str:
    """Return the text from the mark on.

    For a box or "… is the answer", it starts with the mark's sentence.
    """
    if mark.lastgroup not in ("box", "last"):
        return text[mark.end() :].replace("</answer>", "")
    opening = text[max(mark.start() - MAX_ANSWER_CHARS // 4, 0) : mark.start()]
    return opening[max(sentence_ends(opening), default=0) :] + text[mark.start() :]


def _marks_from_last(lowered: str, patterns: Iterable[re.Pattern[str]]) -> Iterator[re.Match[str]]:
    """Return the last few marks, from last to first."""
    marks = [mark for pattern in patterns for mark in pattern.finditer(lowered)]
    return iter(sorted(marks, key=re.Match.start, reverse=True)[:_MAX_MARKS])


def _is_deliberate_mark(lowered: str, mark: re.Match[str]) -> bool:
    """Return whether a mark is a deliberate format such as "Answer:", and not words that prose has too."""
    formal = mark.lastgroup is not None and mark.lastgroup != "weak"
    return formal or lowered.endswith("final ", 0, mark.start())


def _read_mark(text: str, lowered: str, mark: re.Match[str], question: Question) -> Meaning | None:
    """Read the answer at a mark. Return None if the mark is hypothetical, denied, or has no answer."""
    start, kind = mark.end(), mark.lastgroup
    if kind == "box":
        return _read_box(text, start, question)
    before = lowered[max(mark.start() - 30, 0) : mark.start()]
    rest = text[start : start + MAX_LINE_CHARS]
    if kind == "tag":
        return read_statement(rest.partition("</")[0], question) if before.endswith("<") else None
    if kind == "call":
        return question.meaning(rest.partition("\n")[0].rpartition(")")[0])
    if kind == "last":
        return _read_answer_before_mark(text[max(start - MAX_ANSWER_CHARS // 4, 0) : start], question)
    if _DENIED.search(before) and not _ASSERTED.search(before):
        return None
    if "would" in mark[0] and _SUPPOSED.search(lowered, max(start - MAX_ANSWER_CHARS // 2, 0), start):
        return None
    heading = mark[0].endswith("\n")
    if (heading or mark[0].endswith("=")) and before.rpartition("\n")[2].strip("#* ") not in ("", "final"):
        return None
    is_aside = len(text) - start > MAX_ANSWER_CHARS and question.wants_prose
    if "final" not in before[-8:] and (is_aside or question.wants_writing):
        return None
    rest = rest.lstrip(" \t:：").removeprefix("**").removeprefix(":") if kind else rest.lstrip(" \t:：")
    below = not rest.partition("\n")[0].strip("*: \r") or heading
    rest = rest.lstrip("*:").lstrip().removeprefix("- ").removeprefix("> ") if below else rest
    display = _DISPLAY.match(rest)
    line = (display[1] or display[2]) if display else rest.partition("\n")[0]
    if kind == "weak":
        # "Result:" may label one step and "Solution:" the whole working, so free text there is no answer.
        meaning = question.meaning(line)
        kinds = ("choice", "verdict") if "\n" in rest.strip() else ("choice", "verdict", "number", "date")
        return meaning if meaning and meaning.kind in kinds else None
    if below and len(text) - start > MAX_ANSWER_CHARS / 2 and "final" not in before:
        # The text under an "Answer" heading may be a whole explanation, so accept only a value from it.
        meaning = question.meaning(line)
        return meaning if meaning and meaning.kind != "text" and not line.startswith("1. ") else None
    return read_statement(line, question, declared=_is_deliberate_mark(lowered, mark))


def _read_box(text: str, start: int, question: Question) -> Meaning | None:
    if text[start] != "{":
        return question.meaning(re.split(r"[\s$\\]", text[start : start + 40])[0])
    inside = text_in_braces(text, start, MAX_ANSWER_CHARS) or ""
    return question.meaning(f"${inside}$" if inside.endswith("!") else inside)


def _read_answer_before_mark(text: str, question: Question) -> Meaning | None:
    """Read an answer that comes before its mark, as in "So 18 is the answer"."""
    said = _NAMED_LAST.fullmatch(sentences(text)[-1])
    meaning = question.meaning(said[1]) if said else None
    return meaning if meaning and meaning.kind != "text" else None
