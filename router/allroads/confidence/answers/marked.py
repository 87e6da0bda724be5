"""Answers that a reply marks as such: "The answer is", a box, a tag, and their kin in other languages."""

import re
from collections.abc import Iterator

from allroads.confidence.answers.markup import braced, plain
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.sentences import (
    SENTENCE_END,
    sentences,
    stated_label,
    stated_name,
    stated_value,
)

_MAX_MARKS = 24
_MAX_TEXT_WORDS = 8
_MAX_DECLARED_WORDS = 16

# Each pattern starts with a literal, which the engine finds much faster than one of several alternatives.
_ENGLISH = (
    re.compile(
        r"answer(?:(?P<tag>>)|(?P<call>\((?=[\"']|[a-j]\)))|(?P<label>[*_\"']{0,3} ?(?:\([^()\n]{1,30}\))?[:：=]|[*]{0,2}\r?\n| [-–—] )"
        r"|s? (?:(?:to|for) [^\n.:]{1,60}? |here |choice |option )?(?:is|are|would be|should be|must be|will be"
        r"|becomes|remains)\b)"
    ),
    re.compile(r"(?P<box>boxed) ?(?=\{)|\\(?P<fbox>fbox)(?=\{)"),
    re.compile(r"####(?P<hashes> ?)(?=[-$]{0,2}\d[^\n a-z]{0,30} *(?:\n|$))"),
)
_CUES = ("answer", "box", "####")
_OTHER = re.compile(
    r"(?:respuesta|réponse|antwort|resposta|risposta|antwoord|odpowiedź|ответ|відповідь|jawaban(?:nya)?|cevap"
    r"|đáp án|svaret|الإجابة|الجواب|उत्तर|答案|答え|回答|正解|정답|答|답)"
    r"(?: (?:final[e]?|correct[ae]?|correta|corretta|akhir|النهائية|الصحيحة))?"
    r"(?:(?P<label>\**\s?[:：])| (?:es|est|ist|lautet|é|è|is|to|adalah|là|är|هي|هو|[-—])(?!\w)|应该是|[是为為は은는]|(?<=उत्तर) )"
    r"|(?:correct|best|right) (?:option|choice)(?: is\b|\**:)|故选|(?P<verdict>(?:result|conclusion|verdict)\**:)"
)
_DENIED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assume|that|thought|said|think|say) (?:the|my|our)|wrong|incorrect"
    r"|tempting|intuitive|naive|previous|earlier|original|initial|your|common|</?) ?$"
)
_ASSERTED = re.compile(
    r"\b(?:i think|i'd say|(?:conclude|see|means|find|know|say|get|shows?|follows|implies|confident|sure|believe|note) that) \w+ $"
)
_NOT_AN_ANSWER = re.compile(
    r"(?:not|in|to|that|as|based|given|because|what|how|why|it|there|we|i|you|this|also|only|always|never|often"
    r"|more|less|quite|very|rather|found|obtained|rounded|expressed|one of|either|among|let's|let|here|step"
    r"|(?:the )?(?:following|same|option|one|correct|right|wrong|incorrect|simple|clear|obvious|complicated"
    r"|complex|nuanced|reasonable|consistent|valid|unclear|straightforward|below|above|answer)"
    r"|an? (?:integer|whole|bit|matter)|your)\b|<\w|\[(?:answer|your|insert)",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r",? (?:because|since|which|as it|as the|but|with|when|if|for|i\.e\.)\b|[,;:] (?![\d-])| [-—] (?=[a-zA-Z]{2})|—| \("
    r"|です|입니다| है|,(?=[\u2e80-\ud7af])"
)
_CORRECTION = re.compile(
    r"\b(?:actually|correction|oops|sorry|mistake|miscalculated|misread|i meant?|i forgot|scratch that"
    r"|(?:that's|that is|this is|i was) (?:wrong|incorrect|not right)|wait,? no|no,? wait|on second thought)\b",
    re.IGNORECASE,
)
_CORRECTED = re.compile(
    r"\b(?:it's|it is|should be|make that|is actually|i meant?|correction:) ", re.IGNORECASE
)
_DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.DOTALL)


def find_marked(text: str, question: Question) -> Meaning | None:
    """The last marked answer, or what a later correction makes of it."""
    lowered = text.replace("İ", "I").lower()
    loose: tuple[Meaning, int] | None = None
    for mark in _marks(lowered):
        meaning = _read_mark(text, lowered, mark, question)
        if not meaning:
            continue
        if meaning.kind != "text" or _declares(lowered, mark):
            # "Answer: 18. The answer is positive" remarks on the answer, unless it corrects it.
            if loose and _CORRECTION.search(text, mark.end(), loose[1]):
                break
            return corrected(meaning, text[mark.end() :], question)
        loose = loose or (meaning, mark.end())
    return loose and corrected(loose[0], text[loose[1] :], question)


def _marks(lowered: str) -> Iterator[re.Match[str]]:
    """Marks from last to first, the English ones before the rest."""
    marks = [
        mark
        for cue, pattern in zip(_CUES, _ENGLISH, strict=True)
        if (start := lowered.find(cue)) >= 0
        for mark in pattern.finditer(lowered, max(start - 2, 0))
    ]
    yield from sorted(marks, key=re.Match.start, reverse=True)[:_MAX_MARKS]
    yield from reversed(list(_OTHER.finditer(lowered))[-_MAX_MARKS:])


def _declares(lowered: str, mark: re.Match[str]) -> bool:
    """Whether a mark is a deliberate format, rather than words that prose may hold too."""
    formal = mark.lastgroup is not None and mark.lastgroup != "verdict"
    return formal or lowered.endswith("final ", 0, mark.start())


def _read_mark(text: str, lowered: str, mark: re.Match[str], question: Question) -> Meaning | None:
    start, kind = mark.end(), mark.lastgroup
    if kind in ("box", "fbox"):
        return question.meaning(braced(text, start, MAX_ANSWER_CHARS) or "")
    before = lowered[max(mark.start() - 30, 0) : mark.start()]
    rest = text[start : start + MAX_ANSWER_CHARS]
    if kind == "tag":
        return read_statement(rest.partition("</")[0], question) if before.endswith("<") else None
    if kind == "call":
        return question.meaning(rest.partition("\n")[0].rpartition(")")[0])
    if _DENIED.search(before) and not _ASSERTED.search(before):
        return None
    heading = mark[0].endswith("\n")
    if (heading or mark[0].endswith("=")) and before.rpartition("\n")[2].strip("#* ") not in ("", "final"):
        return None
    if "final" not in before[-8:] and question.wants_prose:
        return None
    rest = rest.lstrip(" \t:：").removeprefix("**").removeprefix(":") if kind else rest.lstrip(" \t:：")
    below = not rest.partition("\n")[0].strip("*: \r") or heading
    rest = rest.lstrip("*:").lstrip() if below else rest
    display = _DISPLAY.match(rest)
    line = (display[1] or display[2]) if display else rest.partition("\n")[0]
    if kind == "verdict" or (below and len(text) - start > MAX_ANSWER_CHARS / 2 and "final" not in before):
        # Under a heading, a whole explanation may follow.
        meaning = question.meaning(line)
        return meaning if meaning and meaning.kind != "text" and not line.startswith("1. ") else None
    return read_statement(line, question, declared=_declares(lowered, mark))


def read_statement(line: str, question: Question, *, declared: bool = True) -> Meaning | None:
    """The answer in what follows a mark, which may run on or be a sentence of its own."""
    line = line.strip()[:MAX_ANSWER_CHARS]
    whole = question.meaning(line)
    if not whole or whole.kind != "text":
        return whole
    end = SENTENCE_END.search(line)
    sentence = line[: end.end()] if end else line
    if sentence.endswith("?"):
        return None
    text = trim(plain(sentence))
    cuts = [aside.start() for aside in _ASIDE.finditer(text)][:3]
    for part in (text, *[text[:cut] for cut in cuts]):
        if (meaning := question.meaning(part)) and meaning.kind != "text":
            return meaning
    if text.lower().startswith("not ") and not declared:
        _, but, instead = text.partition(" but ")
        return read_statement(instead, question, declared=False) if but else None
    if (meaning := _within(sentence, text, question, declared)) is not None:
        return meaning
    reason = re.search(
        r",? (?:because|since|which)\b|, (?:as|the|an?|not|but)\b| \(| [-—] |です|입니다| है", text
    )
    text = text[: reason.start()] if reason else text
    if len(text.split()) > (_MAX_DECLARED_WORDS if declared else _MAX_TEXT_WORDS):
        return None
    return None if _NOT_AN_ANSWER.match(text) and not (declared and _names(text)) else question.meaning(text)


def _names(text: str) -> bool:
    """Whether a few words after a formal mark can be taken at face value."""
    return len(text.split()) <= 4 and text[0] not in "<[" and not re.match("(?i)let|here|step", text)


def _within(sentence: str, text: str, question: Question, declared: bool) -> Meaning | None:
    if len(text.split()) < 3:
        return None
    if (question.choices.options or question.labels) and (label := stated_label(sentence, question)):
        return label
    is_clause = re.search(r"\b(?:is|are|was|were|has|have|had|will|needs?|costs?)\b|=", text)
    if not declared and not is_clause:
        return None
    bounded = re.match(r"(?i)(?:at (?:least|most)|\w+ than|between|over|under|up to|from)\b", text)
    if not bounded and (question.wants_number or is_clause) and (value := stated_value(sentence, question)):
        return value
    return stated_name(sentence, question) if is_clause else None


def corrected(meaning: Meaning, after: str, question: Question) -> Meaning:
    """An answer, or the one that replaces it in what follows: "Wait, that's wrong. It should be 14."."""
    cue = _CORRECTION.search(after) if len(after) > 12 else None
    if not cue:
        return meaning
    tail = after[cue.start() :][-4 * MAX_ANSWER_CHARS :]
    for sentence in reversed(sentences(tail)[-3:]):
        said = list(_CORRECTED.finditer(sentence))
        new = read_statement(sentence[said[-1].end() :], question, declared=False) if said else None
        if not new and meaning.kind != "text" and cue[0].lower() != "actually":
            concluded = re.search(r"(?i)\b(?:so|therefore|thus)\b|=", sentence)
            new = (
                (stated_label(sentence, question) or stated_value(sentence, question)) if concluded else None
            )
        if (
            new
            and new.kind == meaning.kind
            and (new.kind != "text" or new.shown[0].isupper() == meaning.shown[0].isupper())
        ):
            return new
    return meaning
