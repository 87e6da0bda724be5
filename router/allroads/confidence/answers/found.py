"""The answer that was found in a reply, and how it is read from the line that states it.

The line may run on past the answer, and a later sentence may correct it.
"""

import re
from typing import NamedTuple

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import claim_of, stated_label, stated_name, stated_value
from allroads.confidence.text.markup import plain
from allroads.confidence.text.sentences import sentence_ends, sentences

MAX_LINE_CHARS = 4000
_MAX_TEXT_WORDS = 5
_MAX_TITLE_WORDS = 8
_MAX_DECLARED_WORDS = 16
_NOT_AN_ANSWER = re.compile(
    r"(?:not|in|to|that|as|based|given|because|what|how|why|it|there|we|i|you|this|also|only|always|never"
    r"|often|more|less|quite|very|rather|found|obtained|rounded|expressed|calculated|one of|either|among|your"
    r"|(?:the )?(?:following|same|option|one|correct|right|wrong|incorrect|simple|clear|obvious|complicated"
    r"|complex|nuanced|reasonable|consistent|valid|unclear|straightforward|below|above|approximately|likely$)"
    r"|an? (?:integer|whole|bit|matter))\b"
)
_PLACEHOLDER = re.compile(r"^(?:<\w|\[(?:your|insert)|let\b|here\b|step \d)|\banswer\b", re.IGNORECASE)
_ASIDE = re.compile(
    r",? (?:because|since|which|as|according"
    r"|and the|after|based|while|so|but|with|when|if|for|i\.e\.)\b|[,;:] (?![\d-])"
    r"| [-—] (?=[a-zA-Z]{2})|—| \(|です|입니다| है|,(?=[\u2e80-\ud7af])"
)
_CLAUSE = re.compile(r"\b(?:is|are|was|were|has|have|had|will|needs?|costs?)\b|=")
CORRECTION = re.compile(
    r"\b(?:actually|correction|oops|sorry|(?:made an?|my) (?:mistake|error)|miscalculated|misread|i meant?"
    r"|i forgot|scratch that|(?:that's|that is|this is|i was) (?:wrong|incorrect|not right)|wait\W{1,3}no"
    r"|no,? wait|on second thought)\b",
    re.IGNORECASE,
)
_CORRECTED = re.compile(
    r"\b(?:it's|it is|should be|make that|is actually|i meant?|correction:"
    r"|(?:actually|wait,? no|no,? wait),?(?= [-$(\d])) ",
    re.IGNORECASE,
)
_CONCLUDED = re.compile(r"\b(?:so|therefore|thus|correct)\b|=", re.IGNORECASE)


class FoundAnswer(NamedTuple):
    """A reply's final answer, with the text that states it."""

    meaning: Meaning
    said: str
    """The text from the statement of the answer to the end of the reply, without the working before it."""
    earlier: tuple[Meaning, ...] = ()
    """Other answers that the reply marks, such as those to the first parts of a question."""
    is_marked: bool = True
    """Whether the reply marks it as the answer, as with "Answer:" or a box."""
    unused: frozenset[str] = frozenset()
    """Numbers that the working computes and never uses. They may answer another part of the question."""


def read_statement(line: str, question: Question, *, declared: bool = True) -> Meaning | None:
    """Read the answer in a line, which may be the bare answer, run on past it, or be a whole sentence.

    `declared` says that the line follows a deliberate mark such as "Final answer:". A longer text is then
    accepted as the answer.
    """
    line = line.strip()
    if len(line) <= MAX_ANSWER_CHARS:
        whole = question.meaning(line)
        if not whole or whole.kind != "text":
            return whole
    ends = sentence_ends(line[:MAX_LINE_CHARS])
    sentence = line[: ends[0]] if ends else line
    if len(sentence) > MAX_ANSWER_CHARS and " " not in sentence and sentence.isascii():
        # A very long number is kept whole or not at all, since its last digit counts.
        return question.meaning(trim(sentence)) if len(sentence) < MAX_LINE_CHARS / 2 else None
    if sentence.endswith("?"):
        return None
    text = trim(plain(sentence[:MAX_ANSWER_CHARS]))
    cuts = [aside.start() for aside in _ASIDE.finditer(text)][:3]
    for cut in cuts if len(sentence) > MAX_ANSWER_CHARS else (len(text), *cuts):
        if (meaning := question.meaning(text[:cut])) and meaning.kind != "text":
            return meaning
    if text.startswith("not ") and (" but " in text or not declared):
        instead = question.meaning(text.partition(" but ")[2])
        return instead if instead and instead.kind != "text" else None
    if len(sentence) > MAX_ANSWER_CHARS or _PLACEHOLDER.match(sentence):
        return None
    return _within(sentence, text, question, declared) or _as_text(claim_of(text), question, declared)


def _within(sentence: str, text: str, question: Question, declared: bool) -> Meaning | None:
    """Pick the answer out of a full sentence."""
    if len(text.split()) < 3:
        return None
    if (question.choices.options or question.labels) and (label := stated_label(sentence, question)):
        return label
    is_clause = _CLAUSE.search(text)
    if (is_clause or (declared and question.wants_number)) and (value := stated_value(sentence, question)):
        return value
    return stated_name(sentence, question) if is_clause else None


def _as_text(text: str, question: Question, declared: bool) -> Meaning | None:
    """Take the whole text as the answer, unless it is too long or reads like a remark or a placeholder."""
    words = len(text.split())
    limit = _MAX_DECLARED_WORDS if declared else _MAX_TITLE_WORDS if text[:1].isupper() else _MAX_TEXT_WORDS
    if words > limit or _PLACEHOLDER.search(text) or text.count("{") != text.count("}"):
        return None
    if (not declared and _NOT_AN_ANSWER.match(text)) or (
        words > _MAX_TEXT_WORDS and _NOT_AN_ANSWER.match(text.lower())
    ):
        return None
    return question.meaning(text)


def corrected(found: FoundAnswer, question: Question) -> FoundAnswer:
    """Return the answer, or the correction that follows it, as in "Wait, that's wrong. It should be 14"."""
    meaning, tail = found.meaning, found.said[-4 * MAX_ANSWER_CHARS :]
    cue = CORRECTION.search(tail) if len(tail) > 12 else None
    if not cue:
        return found
    for sentence in reversed(sentences(tail[cue.start() :])[-3:]):
        said = list(_CORRECTED.finditer(sentence))
        new = read_statement(sentence[said[-1].end() :], question, declared=False) if said else None
        if (
            not new
            and meaning.kind != "text"
            and cue[0].lower() != "actually"
            and _CONCLUDED.search(sentence)
        ):
            claim = CORRECTION.split(sentence)[-1]
            new = stated_label(claim, question) or stated_value(claim, question)
        # "Actually, it is lovely" does not correct "Paris".
        if (
            new
            and new.kind == meaning.kind
            and (new.kind != "text" or new.shown.islower() == meaning.shown.islower())
        ):
            return FoundAnswer(new, tail[tail.rfind(sentence) + (said[-1].end() if said else 0) :])
    return found
