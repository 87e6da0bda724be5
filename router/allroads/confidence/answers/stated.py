"""Picks the answer out of one sentence, such as "So she has 18 apples left".

There is one function for each sort of answer: a value, a label, a name and a verdict.
"""

import re

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.text.dates import mentioned_dates
from allroads.confidence.text.lexicon import ANSWER_FILLER, REJECTION
from allroads.confidence.text.markup import plain
from allroads.confidence.text.numbers import in_figures, numbers_in
from allroads.confidence.text.quantities import Quantity, read_quantity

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


def claim_of(text: str) -> str:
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
    text = question.unscaled(plain(sentence))
    # In "She had 9, so she has 4 left because 9 - 5 = 4", the part after "so" and before "because" counts.
    outcome = _THEN.split(text)[-1]
    before_reason = _BECAUSE.split(outcome, 1)[0]
    claim = before_reason if "=" in before_reason else claim_of(outcome)
    if REJECTION.search(claim) and "=" not in claim and not REJECTION.search(question.lowered):
        return None
    for part in dict.fromkeys((claim, outcome, text)):
        if value := _value(part, question):
            return value
    return None


def _value(text: str, question: Question) -> Meaning | None:
    for moment in reversed(mentioned_dates(text)):
        if moment.lower() not in question.lowered and (meaning := question.meaning(moment)):
            return meaning
    _, equals, result = text.rpartition("=")
    ending = question.meaning(result if equals else _COPULA.split(text)[-1])
    if ending and ending.kind != "text":
        return ending
    found = _quantities(result.strip()) or _quantities(in_figures(_PRONOUN.sub("", result)).strip())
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


def _quantities(text: str) -> list[tuple[str, Quantity]]:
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
    text = plain(sentence[:MAX_ANSWER_CHARS])
    if question.choices.options:
        denied = REJECTION.search(text.rpartition(" but ")[2])
        asks_for_denial = re.search(r"\b(?:not|except|false|incorrect)\b", question.lowered)
        return None if denied and not asks_for_denial else question.choices.mentioned(text)
    text = claim_of(text)
    named = [label for label in question.labels if re.search(rf"\b{re.escape(label)}\b", text.lower())]
    named = [label for label in named if not any(label != other and f" {label}" in other for other in named)]
    if len(named) != 1 or named[0] in ANSWER_FILLER or named[0] in ("no", "not"):
        return None
    return None if REJECTION.search(text.lower().replace(named[0], "")[-40:]) else question.meaning(named[0])


def stated_name(sentence: str, question: Question) -> Meaning | None:
    """Return the name that a sentence adds to the question's words: "The capital of France is Paris"."""
    text = claim_of(plain(sentence[:MAX_ANSWER_CHARS])).rstrip(".!")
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
    # A verb before "by" or "in" is usually the question's verb in another form: "wrote" becomes "was written
    # by".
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
    text = claim_of(plain(sentence[:MAX_ANSWER_CHARS]))
    if judged := JUDGEMENT.match(text):
        return question.meaning("true" if bool(judged[1]) == bool(judged[2]) else "false")
    asked = {_stem(word) for word in _WORDS.findall(question.lowered)}
    said = (
        {_stem(word) for word in _WORDS.findall(REJECTION.sub("", text))}
        - ANSWER_FILLER
        - {"indeed", "number"}
    )
    if len(said) < 2 or not said <= asked or REJECTION.search(question.lowered) or " or " in question.lowered:
        return None
    # Words alone cannot tell "A is larger than B" from its reverse.
    return None if " than " in text else question.meaning("no" if REJECTION.search(text) else "yes")


def _stem(word: str) -> str:
    word = word.lower().strip("\"'?.!¿()").removesuffix("'s")
    return word if word in ANSWER_FILLER else word.removesuffix("ed").removesuffix("s").removesuffix("e")
