"""Answers that a reply marks as such: "The answer is", a box, a tag, and their kin in other languages.

What follows a mark such as "The answer is": the answer, where it ends, and any correction of it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import claim_of, stated_label, stated_name, stated_value
from allroads.confidence.text.markup import braced, plain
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
    """An answer, and the text that stays once the working before it is set aside."""

    meaning: Meaning
    said: str
    earlier: tuple[Meaning, ...] = ()
    """Other answers that the reply marks, such as those to the first parts of a question."""
    is_marked: bool = True
    unused: frozenset[str] = frozenset()
    """Results on the way that lead nowhere, and so may answer another part of the question."""


def read_statement(line: str, question: Question, *, declared: bool = True) -> Meaning | None:
    """The answer in a line that may run on, or be a sentence. `declared` lets longer texts through."""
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
    if len(text.split()) < 3:
        return None
    if (question.choices.options or question.labels) and (label := stated_label(sentence, question)):
        return label
    is_clause = _CLAUSE.search(text)
    if (is_clause or (declared and question.wants_number)) and (value := stated_value(sentence, question)):
        return value
    return stated_name(sentence, question) if is_clause else None


def _as_text(text: str, question: Question, declared: bool) -> Meaning | None:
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
    """An answer, or the one that replaces it in what follows: "Wait, that's wrong. It should be 14."."""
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


_MAX_MARKS = 12

# A pattern that starts with a literal is found much faster than one that starts with alternatives.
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
    """The last marked answer, or what a later correction makes of it."""
    lowered = text.replace("İ", "I").lower()
    english = [pattern for literal, pattern in _ENGLISH.items() if literal in lowered]
    found = _last(_marks(lowered, english), text, lowered, question)
    return found or _last(_marks(lowered, [_OTHER]), text, lowered, question)


def _last(marks: Iterator[re.Match[str]], text: str, lowered: str, question: Question) -> FoundAnswer | None:
    loose: tuple[FoundAnswer, int] | None = None
    for mark in marks:
        if not (meaning := _read_mark(text, lowered, mark, question)):
            continue
        found = FoundAnswer(meaning, _said(text, mark))
        if meaning.kind != "text" or _declares(lowered, mark):
            # "Answer: 18. The answer is positive" remarks on the answer, unless it corrects it.
            if loose and CORRECTION.search(text, mark.end(), loose[1]):
                break
            earlier = (
                _read_mark(text, lowered, before, question)
                for before in (marks if mark.lastgroup or question.asks_several else ())
                if (before.lastgroup == mark.lastgroup or question.asks_several)
                and not _RETHINKS.search(text, before.end(), mark.end())
            )
            return corrected(FoundAnswer(meaning, found.said, tuple(filter(None, earlier))), question)
        if not question.wants_prose:
            loose = loose or (found, mark.end())
    return loose and corrected(loose[0], question)


def _said(text: str, mark: re.Match[str]) -> str:
    """From the mark on. A box, or "… is the answer", stands inside the sentence that states it."""
    if mark.lastgroup not in ("box", "last"):
        return text[mark.end() :].replace("</answer>", "")
    opening = text[max(mark.start() - MAX_ANSWER_CHARS // 4, 0) : mark.start()]
    return opening[max(sentence_ends(opening), default=0) :] + text[mark.start() :]


def _marks(lowered: str, patterns: Iterable[re.Pattern[str]]) -> Iterator[re.Match[str]]:
    """From last to first."""
    marks = [mark for pattern in patterns for mark in pattern.finditer(lowered)]
    return iter(sorted(marks, key=re.Match.start, reverse=True)[:_MAX_MARKS])


def _declares(lowered: str, mark: re.Match[str]) -> bool:
    """Whether a mark is a deliberate format, rather than words that prose may hold too."""
    formal = mark.lastgroup is not None and mark.lastgroup != "weak"
    return formal or lowered.endswith("final ", 0, mark.start())


def _read_mark(text: str, lowered: str, mark: re.Match[str], question: Question) -> Meaning | None:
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
        return _read_before(text[max(start - MAX_ANSWER_CHARS // 4, 0) : start], question)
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
        # A "Result:" may belong to one step, and a "Solution:" may open the working.
        meaning = question.meaning(line)
        kinds = ("choice", "verdict") if "\n" in rest.strip() else ("choice", "verdict", "number", "date")
        return meaning if meaning and meaning.kind in kinds else None
    if below and len(text) - start > MAX_ANSWER_CHARS / 2 and "final" not in before:
        # Under a heading, a whole explanation may follow.
        meaning = question.meaning(line)
        return meaning if meaning and meaning.kind != "text" and not line.startswith("1. ") else None
    return read_statement(line, question, declared=_declares(lowered, mark))


def _read_box(text: str, start: int, question: Question) -> Meaning | None:
    if text[start] != "{":
        return question.meaning(re.split(r"[\s$\\]", text[start : start + 40])[0])
    inside = braced(text, start, MAX_ANSWER_CHARS) or ""
    return question.meaning(f"${inside}$" if inside.endswith("!") else inside)


def _read_before(text: str, question: Question) -> Meaning | None:
    """As in "So 18 is the answer"."""
    said = _NAMED_LAST.fullmatch(sentences(text)[-1])
    meaning = question.meaning(said[1]) if said else None
    return meaning if meaning and meaning.kind != "text" else None
