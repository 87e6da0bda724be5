"""Finds an answer that the reply does not mark as such.

A reply in which no answer is found is compared as prose. So these rules must find nothing in ordinary prose.
"""

import re
from collections import Counter

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import (
    FoundAnswer,
    stated_label,
    stated_name,
    stated_value,
    stated_verdict,
)
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.sentences import sentences

_EDGE_CHARS = 1200
_MAX_LABEL_WORDS = 4
_MAX_FACT_SENTENCES = 3

_CHAT = re.compile(
    r"\W*(?:hi|hello|hey|thanks?|sure|ok(?:ay)?|sorry|of course|certainly|you|i|let|here|goodbye|bye|hmm+|um+"
    r"|good (?:morning|evening|night|luck|question)|no (?:problem|idea|worries)|congrat\w+|wow|great|nice"
    r"|cool|awesome|that's|sounds|got it|glad|happy to|my pleasure|please|feel free|hope|if you|have a"
    r"|hola|bonjour|hallo|你好)\b",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(
    r"\W*(?:(?:i )?hope|let me know|feel free|if you (?:have|need|want|'d)|would you|is there|do you"
    r"|please let|note\b|thanks?\b|good luck|that's (?:it|all))",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(
    r"\W*(?:so|therefore|thus|hence|in total|altogether|finally|(?:that|this) (?:means|leaves|gives|makes)"
    r"|por lo tanto|entonces|donc|daher|portanto|quindi|итак|значит)\b|所以|因此|したがって|∴",
    re.IGNORECASE,
)
_CALCULATION = re.compile(r"= ?\\?[-$]{0,2}\d")
_RESULT_AT_END = re.compile(r"= -?\$?[\d,.]+[a-z /%]*$")
_UNFINISHED = re.compile(r"(?:[?:,=+*/(-]|\.\.\.|\b(?:the|of|is|and|to|by|we))(?<!\*\*)$")
_OPTION_LABEL = re.compile(r"(?:^|[\n(*]|\. )([A-J]|[a-j](?=\)))[).:]")
_NUMBERED_CHOICE = re.compile(r"^\W{0,3}\d+\W{1,5}[A-J]\b(?! [a-z])", re.MULTILINE)
_LIST_ITEM = re.compile(r"^\W{0,4}(?:(?i:step) \d+\W{1,4}|\d+[.)] )")
_NUMBERED = re.compile(r"^\W*(?:step \d+|\d+\.$)", re.IGNORECASE)
_CODE = re.compile(r"[;{}]$|\w\.\w+\(|^(?:def|import|return|print|SELECT|#include)\b|://")
_VERB = re.compile(
    r"\b(?:is|are|was|were|has|have|it's|will|can|need|depends|am)\b|n't\b|[.!] \w{2,} \w", re.IGNORECASE
)
_OPENING = re.compile(r"\W{0,3}([^\W\d]+)\**(?:[,.!;:，。、]| [-—–]|$)")
_ASKS_FACT = re.compile(
    r"\b(?:what|which|who|whom|where|when|name|cuál|quel(?:le)?|qui|wer|was ist|welche[rs]?)\b"
)
_ASKS_WHEN = re.compile(r"\b(?:when (?:did|was|is|will|does)|what (?:is the |was the )?(?:date|time))\b")


def find_unmarked(text: str, question: Question) -> FoundAnswer | None:
    """Return a reply's answer, with the part of the reply that is not working."""
    if not (meaning := _find_meaning(text, question)):
        return None
    result = numbers_in(meaning.shown)
    # The text before the result counts as working only if it has a calculation, or if the result is a number
    # that the question did not give.
    if _CALCULATION.search(text) or (
        question.numbers and not question.has_sources and not result <= question.numbers
    ):
        stating = [sentence for sentence in sentences(text) if result & numbers_in(sentence)]
        start = text.rfind(stating[-1]) if stating else 0
        counts = Counter(
            value for sentence in sentences(text) for value in numbers_in(_NUMBERED.sub("", sentence))
        )
        unused = {value for value in numbers_in(text[:start]) if counts[value] == 1} - question.numbers
        return FoundAnswer(meaning, text[start:], is_marked=False, unused=frozenset(unused))
    return FoundAnswer(meaning, text, is_marked=False)


def _find_meaning(text: str, question: Question) -> Meaning | None:
    """Try in turn a reply that is only an answer, an answer on its first or last line, and a conclusion."""
    if not text or (question.wants_prose and not question.instructions_have_word(text)):
        return None
    if len(_NUMBERED_CHOICE.findall(text)) > 1:
        return None
    if bare := _read_bare_answer(text, question):
        return bare
    opening = sentences(text[:_EDGE_CHARS])
    closing = [part for part in sentences(text[-_EDGE_CHARS:]) if not _SIGN_OFF.match(part)]
    if not opening or not closing or question.asks_several:
        return None
    first, last = opening[0], _LIST_ITEM.sub("", closing[-1])
    if leading := _read_first_or_last_line(text, first, question):
        return leading
    if _UNFINISHED.search(last[-8:]) or (len(text) > MAX_ANSWER_CHARS and _is_cut_off(text)):
        return None
    if question.choices.options or question.labels:
        label = stated_label(last, question)
        if label := label or (stated_label(first, question) if len(opening) <= _MAX_FACT_SENTENCES else None):
            return label
    if question.wants_verdict and not question.wants_number:
        verdict = stated_verdict(last, question) or stated_verdict(first, question)
        if verdict or not _ASKS_FACT.search(question.lowered):
            return verdict
    worked = bool(_CALCULATION.search(text))
    if question.is_word_problem or (
        worked and (question.wants_number or question.numbers or _CONCLUDES.match(last))
    ):
        value = _read_conclusion(last, closing, question)
        return value if value and (value.kind == "choice" or not question.choices.options) else None
    if question.choices.options:
        return None
    if len(opening) <= _MAX_FACT_SENTENCES and len(text) <= MAX_ANSWER_CHARS / 2 and not question.has_sources:
        return _read_fact(last if _CONCLUDES.match(last) else first, question)
    return stated_value(last, question) if question.wants_number and _CONCLUDES.match(last) else None


def _goes_through_options(text: str) -> bool:
    """Return whether a reply discusses several options, so that the first is not its answer."""
    return len(set(_OPTION_LABEL.findall(text))) > 1


def _is_cut_off(text: str) -> bool:
    """Return whether a long reply stops in the middle of a line of prose."""
    line = text.rpartition("\n")[2]
    return len(line) > 60 and not line.endswith(tuple(".!。$])*")) and not _RESULT_AT_END.search(line[-40:])


def _read_bare_answer(text: str, question: Question) -> Meaning | None:
    """Read a reply that is nothing but an answer."""
    if "\n" in text or len(text) > MAX_ANSWER_CHARS or text.endswith(("?", ":")):
        return None
    meaning = question.meaning(text)
    if not meaning or meaning.kind != "text":
        is_one_option = meaning and meaning.kind == "choice" and "," not in meaning.shown
        return None if is_one_option and _goes_through_options(text) else meaning
    label = meaning.shown
    if len(label.split()) > _MAX_LABEL_WORDS or len(label) > (60 if label.isascii() or " " in label else 12):
        return None
    if _CHAT.match(label) or _CODE.search(text) or _VERB.search(label) or "," in label[:4]:
        return None
    if " " in label or not label.isascii():
        if (question.wants_number or _CONCLUDES.match(label)) and not question.choices.options:
            return stated_value(text, question)
        return stated_label(text, question) or stated_name(text, question) or meaning
    return meaning


def _read_first_or_last_line(text: str, first: str, question: Question) -> Meaning | None:
    """Read an answer that comes first, or alone on the last line, and that the rest explains."""
    lines = text.splitlines()
    offered = question.choices.options or question.labels or question.wants_verdict or question.wants_number
    for part in (lines[-1], lines[0], first) if offered else ():
        meaning = question.meaning(part) if len(part) < 80 else None
        if not meaning:
            continue
        if meaning.kind == "choice" and (len(part) < 8 or not _goes_through_options(text)):
            return meaning
        alone = part is lines[-1] or not _CALCULATION.search(text)
        if meaning.kind == "number" and alone and len(part.split()) < 3 and not text.startswith("1. "):
            return meaning
        if meaning.shown.lower() in question.labels:
            return meaning
    word = _OPENING.match(first)
    meaning = question.meaning(word[1]) if word else None
    if meaning and word and (meaning.kind == "verdict" or word[1].lower() in question.labels):
        brief = len(text) <= MAX_ANSWER_CHARS and not re.search(r"\byou\b", question.lowered)
        # If the question is "how many?" or "which?", an opening "Yes," is not the answer.
        asks_for_more = (
            question.wants_number or question.choices.options or _ASKS_FACT.search(question.lowered)
        )
        return meaning if (brief and not asks_for_more) or question.wants_verdict or question.labels else None
    return None


def _read_conclusion(last: str, closing: list[str], question: Question) -> Meaning | None:
    """Read the result of some working, from the last sentence or from a conclusion just before it."""
    if value := stated_value(last, question):
        only_repeats = numbers_in(last) <= question.numbers and not _CONCLUDES.match(last) and "=" not in last
        answer_came_first = only_repeats and 1 < len(closing) <= _MAX_FACT_SENTENCES
        if answer_came_first and not numbers_in(closing[0]) <= question.numbers:
            return stated_value(closing[0], question)
        return value
    if len(closing) > 1 and (_CONCLUDES.match(closing[-2]) or last.startswith(("This is", "That is"))):
        return stated_value(closing[-2], question)
    return None


def _read_fact(sentence: str, question: Question) -> Meaning | None:
    """Read the answer in the main sentence of a short reply."""
    if _CHAT.match(sentence) and not re.match(r"I (?:think|believe)", sentence):
        return None
    if question.wants_number or _ASKS_WHEN.search(question.lowered):
        return stated_value(sentence, question) or stated_name(sentence, question)
    wants_name = question.wants_label or _ASKS_FACT.search(question.lowered)
    name = stated_name(sentence, question) if wants_name else None
    is_plain = name and name.shown.islower() and len(sentence.split()) > 3 * _MAX_LABEL_WORDS
    has_figure = name and name.kind == "text" and " " in name.shown and any(map(str.isdigit, name.shown))
    if name and not is_plain and not has_figure:
        return name
    if _CONCLUDES.match(sentence) or (question.numbers and "?" in question.lowered):
        return stated_value(sentence, question)
    return None
