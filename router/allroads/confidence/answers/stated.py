"""Picks the answer out of the sentence or line that states it, such as "So she has 18 apples left".

There is one function for each sort of answer: a value, a label, a name and a verdict. `read_statement`
chooses among them for a line, which may run on past the answer. A later sentence may correct it.
"""

import re
from typing import NamedTuple

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim
from allroads.confidence.answers.question import Question
from allroads.confidence.text.dates import mentioned_dates
from allroads.confidence.text.lexicon import ANSWER_FILLER, REJECTION
from allroads.confidence.text.markup import strip_formatting
from allroads.confidence.text.numbers import number_words_to_figures, numbers_in
from allroads.confidence.text.quantities import Quantity, read_quantity
from allroads.confidence.text.sentences import sentence_ends, sentences

JUDGEMENT = re.compile(
    r"(?i)\A(?:(?:so|therefore|thus|hence),? )?(?:that|this|it|the (?:statement|claim))"
    r" is (not )?(?:true|correct|(false|incorrect))\b"
)
"""Matches an opening such as "That is not true". Group 1 is the "not", and group 2 a word for "false"."""
_NUMBER_START = re.compile(r"(?<![a-zA-Z\d.^_{/\\])(?:(?<![\d)] )-)?(?:[$€£¥₹] ?-?)?(?:\.?\d|\\frac\{)")
_PRONOUN = re.compile(r"(?<!\bis )\b(?:one|first|second)\b", re.IGNORECASE)
_PART_OF_FORMULA = re.compile(r"[a-zA-Z^√π(\\]|[.:]\d| ?[-+*/×·÷^] ?[\d($\\a-z](?![a-z])| (?:\\sqrt|π|√)")
_NOT_A_RESULT = re.compile(r"(?:[+*/×·÷^√(<>≤≥]|\d ?-|\b(?:at least|at most|than|up to|[Ss]tep)) ?$")
_LINK = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals|gets?|gives|gives us|of|es|est|ist)|[=:≈是为])"
    r" ?(?:about |approximately )?$"
)
_COPULA = re.compile(r" (?:is|are|was|were|equals|be|to|get):? |: ")
_REASON = re.compile(
    r",? (?:because|since|which|given that|assuming)\b| \((?![^)]{0,80}\) ?[-+*/=×])| [-—] (?=[a-zA-Z]{2})|—"
    r"|, (?:as|so|not|but|with|after|leaving|of|on|in|an?|the|it|where|who|also|located|known|home)\b"
    r"|です|입니다| है"
)
_OPENING_CLAUSE = re.compile(
    r"(?:(?:so|thus|hence|therefore|finally|now|then|well|yes|no),? )?"
    r"(?:(?:after|if|when|since|because|as|with|given|in|by|to|based|[a-z]+ing)\b(?:[^,]|,\d)*, )?",
    re.IGNORECASE,
)
_THEN = re.compile(
    r"[,;] (?:and )?(?:so|therefore|thus|hence|leaving|giving|which (?:is|means|gives|equals))\b,?"
)
_BECAUSE = re.compile(r"(?<=[\w,%]{2}) (?:because|since)\b| \((?:since|because|as)\b")
_PLAN = re.compile(r"\b(?:add|subtract|multiply|divide|calculate)\b", re.IGNORECASE)
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_WORDS = re.compile(r"[^\s,;:]+")
_MAX_NAME_WORDS = 4


def main_claim(text: str) -> str:
    """Cut off the reason or remark that follows the main claim of a plain sentence."""
    opening = _OPENING_CLAUSE.match(text)
    reason = _REASON.search(text, opening.end() if opening else 0)
    return text[: reason.start()] if reason else text


def stated_value(sentence: str, question: Question) -> Meaning | None:
    """Return the number, date or formula that a sentence arrives at."""
    if len(sentence) > MAX_ANSWER_CHARS:
        return None
    for bold in _BOLD.findall(sentence)[-1:]:
        if (meaning := question.meaning(bold)) and meaning.kind in ("number", "date", "formula"):
            return meaning
    text = question.without_asked_dozens(strip_formatting(sentence))
    # In "She had 9, so she has 4 left because 9 - 5 = 4", the part after "so" and before "because" counts.
    outcome = _THEN.split(text)[-1]
    before_reason = _BECAUSE.split(outcome, 1)[0]
    claim = before_reason if "=" in before_reason else main_claim(outcome)
    if REJECTION.search(claim) and "=" not in claim and not REJECTION.search(question.lowered):
        return None
    for part in dict.fromkeys((claim, outcome, text)):
        if value := _result_in(part, question):
            return value
    return None


def _result_in(text: str, question: Question) -> Meaning | None:
    for moment in reversed(mentioned_dates(text)):
        if moment.lower() not in question.lowered and (meaning := question.meaning(moment)):
            return meaning
    _, equals, result = text.rpartition("=")
    ending = question.meaning(result if equals else _COPULA.split(text)[-1])
    if ending and ending.kind != "text":
        return ending
    found = _possible_results(result.strip()) or _possible_results(
        number_words_to_figures(_PRONOUN.sub("", result)).strip()
    )
    if not found:
        return None
    if equals and not found[0][0].strip("≈ "):
        return question.meaning(str(found[0][1]))
    # A sentence often repeats numbers from the question. Prefer a new number, then one after "is" or "=",
    # then the last.
    ranked = [
        (not numbers_in(str(quantity)) <= question.numbers, bool(_LINK.search(before[-20:])), index)
        for index, (before, quantity) in enumerate(found)
    ]
    is_new, is_linked, index = max(ranked)
    if _PLAN.search(text) and not is_linked and not (is_new and text.rstrip(".")[-1:].isdigit()):
        return None
    return question.meaning(str(found[index][1]))


def _possible_results(text: str) -> list[tuple[str, Quantity]]:
    """Return each quantity that may be a result, with the text before it."""
    found = []
    position = 0
    while start := _NUMBER_START.search(text, position):
        read = read_quantity(text[start.start() :])
        position = len(text) - len(read[1]) if read else start.end()
        before = text[: start.start()]
        if read and not _PART_OF_FORMULA.match(read[1]) and not _NOT_A_RESULT.search(before[-20:]):
            found.append((before, read[0]))
    return found


def stated_label(sentence: str, question: Question) -> Meaning | None:
    """Return the one option or label from the question that a sentence chooses."""
    text = strip_formatting(sentence[:MAX_ANSWER_CHARS])
    if question.choices.options:
        denied = REJECTION.search(text.rpartition(" but ")[2])
        asks_for_denial = re.search(r"\b(?:not|except|false|incorrect)\b", question.lowered)
        return None if denied and not asks_for_denial else question.choices.option_named_in(text)
    text = main_claim(text)
    named = [label for label in question.labels if re.search(rf"\b{re.escape(label)}\b", text.lower())]
    named = [label for label in named if not any(label != other and f" {label}" in other for other in named)]
    if len(named) != 1 or named[0] in ANSWER_FILLER or named[0] in ("no", "not"):
        return None
    return None if REJECTION.search(text.lower().replace(named[0], "")[-40:]) else question.meaning(named[0])


def stated_name(sentence: str, question: Question) -> Meaning | None:
    """Return the name that a sentence adds to the question's words: "The capital of France is Paris"."""
    text = main_claim(strip_formatting(sentence[:MAX_ANSWER_CHARS])).rstrip(".!")
    asked = {_stem(word) for word in _WORDS.findall(question.lowered)} - ANSWER_FILLER
    if REJECTION.search(text):
        return None
    for clause in dict.fromkeys((text, text.partition(", ")[0], text.rpartition(", ")[2])):
        if name := _new_words(clause, asked):
            return question.meaning(name)
    return None


def _new_words(clause: str, asked: set[str]) -> str:
    """Return the short run of words in a clause that the question lacks, or "" if there is no such run."""
    words = list(_WORDS.finditer(clause))
    stems = [_stem(word[0]) for word in words]
    new = [index for index, stem in enumerate(stems) if stem not in asked and stem not in ANSWER_FILLER]
    if not new or (asked.isdisjoint(stems) and stems[0] not in ("it", "that")):
        return ""
    # Drop a new word before "by" or "in". It is usually the question's verb in another form, as when "Who
    # wrote it?" is answered with "It was written by Ann".
    if len(new) > 1 and stems[new[0] + 1] in ("by", "in", "on", "at") and words[new[0]][0].islower():
        del new[0]
    first, last = new[0], new[-1]
    if last - first >= _MAX_NAME_WORDS or not asked.isdisjoint(stems[first:last]):
        return ""
    # A name may end in a word of the question: "the Pacific Ocean".
    while last + 1 < len(words) and words[last + 1][0].istitle() and words[last][0].istitle():
        last += 1
    return clause[words[first].start() : words[last].end()]


def stated_verdict(sentence: str, question: Question) -> Meaning | None:
    """Return yes or no for a sentence that only affirms or denies the question: "So 15 is not prime"."""
    text = main_claim(strip_formatting(sentence[:MAX_ANSWER_CHARS]))
    if judged := JUDGEMENT.match(text):
        return question.meaning("true" if bool(judged[1]) == bool(judged[2]) else "false")
    asked = {_stem(word) for word in _WORDS.findall(question.lowered)}
    stems = {_stem(word) for word in _WORDS.findall(REJECTION.sub("", text))}
    said = stems - ANSWER_FILLER - {"indeed", "number"}
    if len(said) < 2 or not said <= asked or REJECTION.search(question.lowered) or " or " in question.lowered:
        return None
    # Give up on a comparison, since "A is larger than B" has the same words as its reverse.
    return None if " than " in text else question.meaning("no" if REJECTION.search(text) else "yes")


def _stem(word: str) -> str:
    word = word.lower().strip("\"'?.!¿()").removesuffix("'s")
    return word if word in ANSWER_FILLER else word.removesuffix("ed").removesuffix("s").removesuffix("e")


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
        # A very long number is never shortened, since two answers may differ only in their last digit.
        return question.meaning(trim(sentence)) if len(sentence) < MAX_LINE_CHARS / 2 else None
    if sentence.endswith("?"):
        return None
    text = trim(strip_formatting(sentence[:MAX_ANSWER_CHARS]))
    cuts = [aside.start() for aside in _ASIDE.finditer(text)][:3]
    for cut in cuts if len(sentence) > MAX_ANSWER_CHARS else (len(text), *cuts):
        if (meaning := question.meaning(text[:cut])) and meaning.kind != "text":
            return meaning
    if text.startswith("not ") and (" but " in text or not declared):
        instead = question.meaning(text.partition(" but ")[2])
        return instead if instead and instead.kind != "text" else None
    if len(sentence) > MAX_ANSWER_CHARS or _PLACEHOLDER.match(sentence):
        return None
    return _answer_within_sentence(sentence, text, question, declared) or _whole_text_as_answer(
        main_claim(text), question, declared
    )


def _answer_within_sentence(sentence: str, text: str, question: Question, declared: bool) -> Meaning | None:
    """Pick the answer out of a full sentence."""
    if len(text.split()) < 3:
        return None
    if (question.choices.options or question.labels) and (label := stated_label(sentence, question)):
        return label
    is_clause = _CLAUSE.search(text)
    if (is_clause or (declared and question.wants_number)) and (value := stated_value(sentence, question)):
        return value
    return stated_name(sentence, question) if is_clause else None


def _whole_text_as_answer(text: str, question: Question, declared: bool) -> Meaning | None:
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


def with_later_correction(found: FoundAnswer, question: Question) -> FoundAnswer:
    """Return the answer, or the correction that follows it, as in "Wait, that's wrong. It should be 14"."""
    meaning, tail = found.meaning, found.said[-4 * MAX_ANSWER_CHARS :]
    cue = CORRECTION.search(tail) if len(tail) > 12 else None
    if not cue:
        return found
    for sentence in reversed(sentences(tail[cue.start() :])[-3:]):
        said = list(_CORRECTED.finditer(sentence))
        new = read_statement(sentence[said[-1].end() :], question, declared=False) if said else None
        may_rework = meaning.kind != "text" and cue[0].lower() != "actually"
        if not new and may_rework and _CONCLUDED.search(sentence):
            claim = CORRECTION.split(sentence)[-1]
            new = stated_label(claim, question) or stated_value(claim, question)
        # A text is corrected only by one in the same case: "Actually, it is lovely" leaves "Paris" alone.
        is_same_case = new and new.shown.islower() == meaning.shown.islower()
        if new and new.kind == meaning.kind and (new.kind != "text" or is_same_case):
            return FoundAnswer(new, tail[tail.rfind(sentence) + (said[-1].end() if said else 0) :])
    return found
