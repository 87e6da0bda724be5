"""The answer inside one sentence, such as "So she has 18 apples left."."""

import re
from dataclasses import replace

from allroads.confidence.answers.dates import mentioned_dates
from allroads.confidence.answers.markup import plain
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, of_quantity
from allroads.confidence.answers.number_words import NUMBER_WORD
from allroads.confidence.answers.numerals import values
from allroads.confidence.answers.quantities import Quantity, read_quantity, sense_of
from allroads.confidence.answers.question import Question

SENTENCE_END = re.compile(
    r"[.!?](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt|vs|Rs|sq)\.)(?<!Mrs\.)(?<!approx\.)(?<!\.[a-z]\.)"
    r"(?<!\b(?:Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec)\.)(?<!\\!)[*\"”]{0,3}(?=\s)|[。！？।]|\n"
)
NEGATION = re.compile(r"\b(?:not|never|neither|cannot|incorrect|wrong|unlikely)\b|n't\b", re.IGNORECASE)
_NUMBER_START = re.compile(
    rf"(?<![a-zA-Z\d.^_{{/\\])(?:(?<![\d)] )-)?(?:[$€£¥₹] ?-?)?(?:\.?\d|\\frac\{{|\b(?i:{NUMBER_WORD})\b)"
)
_PART_OF_FORMULA = re.compile(r"[a-zA-Z^√π(\\]|[.:]\d| ?[-+*/×·÷^] ?[\d($\\a-z](?![a-z])| (?:\\sqrt|π|√)")
_NOT_A_RESULT = re.compile(r"(?:[+*/×·÷^√(<>≤≥]|\d ?-|\b(?:at least|at most|than|up to|[Ss]tep)) ?$")
_LINK = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals|gets?|gives|of|es|est|ist)|[=:≈是为]) ?(?:about |approximately )?$"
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
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_WORDS = re.compile(r"[^\s,;:]+")
_FILLER = frozenset(
    "the a an is are was were be been of in on at by to for from as it its it's that this he she they his her "
    "their has have had does did do called named known located so therefore thus hence well sure actually "
    "i think believe would will city el la le les de du es est ist die der das von".split()
)
_MAX_NAME_WORDS = 4


def sentences(text: str) -> list[str]:
    ends = [end.end() for end in SENTENCE_END.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if any(map(str.isalnum, part))]


def claim_of(text: str) -> str:
    """A plain sentence without the reason or remark that follows its claim."""
    opening = _OPENING_CLAUSE.match(text)
    reason = _REASON.search(text, opening.end() if opening else 0)
    return text[: reason.start()] if reason else text


def stated_value(sentence: str, question: Question) -> Meaning | None:
    """The number, date or formula that a sentence arrives at."""
    if len(sentence) > MAX_ANSWER_CHARS:
        return None
    for bold in _BOLD.findall(sentence)[-1:]:
        if (meaning := question.meaning(bold)) and meaning.kind in ("number", "date", "formula"):
            return meaning
    text = plain(sentence)
    claim = claim_of(text)
    return _value(claim, question) or (_value(text, question) if claim != text else None)


def _value(text: str, question: Question) -> Meaning | None:
    if NEGATION.search(text) and not NEGATION.search(question.lowered):
        return None
    for moment in reversed(mentioned_dates(text)):
        if moment.lower() not in question.lowered and (meaning := question.meaning(moment)):
            return meaning
    ending = question.meaning(_COPULA.split(text)[-1])
    if ending and ending.kind in ("formula", "list"):
        return ending
    before, equals, result = text.rpartition("=")
    found = _quantities(result.strip())
    if not found:
        return None
    if equals and before and not found[0][0]:
        quantity = found[0][1]
    else:
        # A sentence repeats numbers from the question around the one that it found.
        given = values(question.lowered)
        quantity = max(
            reversed(found),
            key=lambda item: (item[2], not values(str(item[1])) <= given, bool(_LINK.search(item[0][-20:]))),
        )[1]
    return question.meaning(of_quantity(quantity).shown)


def _quantities(text: str) -> list[tuple[str, Quantity, bool]]:
    """Each quantity in a text, with what stands before it and whether it is in figures."""
    found = []
    position = 0
    while start := _NUMBER_START.search(text, position):
        read = read_quantity(text[start.start() :])
        position = len(text) - len(read[1]) if read else start.end()
        before = text[: start.start()]
        if not read or _PART_OF_FORMULA.match(read[1]) or _NOT_A_RESULT.search(before[-20:]):
            continue
        figures = not start[0][-1].isalpha()
        if figures or start[0].lower() != "one" or _LINK.search(before[-20:]) or read[0].value != 1:
            sense = sense_of(read[1].lower().rstrip(".").split()[:1])
            found.append((before, replace(read[0], sense=sense), figures))
    return found


def stated_label(sentence: str, question: Question) -> Meaning | None:
    """The one option or label, of those that the question offers, that a sentence settles on."""
    text = plain(sentence[:MAX_ANSWER_CHARS])
    if question.choices.options:
        denied = NEGATION.search(text.rpartition(" but ")[2])
        asks_for_denial = re.search(r"\b(?:not|except|false|incorrect)\b", question.lowered)
        return None if denied and not asks_for_denial else question.choices.mentioned(text)
    text = claim_of(text)
    named = [label for label in question.labels if re.search(rf"\b{re.escape(label)}\b", text.lower())]
    named = [label for label in named if not any(label != other and f" {label}" in other for other in named)]
    if len(named) != 1 or named[0] in _FILLER or named[0] in ("no", "not"):
        return None
    return None if NEGATION.search(text.lower().replace(named[0], "")[-40:]) else question.meaning(named[0])


def stated_name(sentence: str, question: Question) -> Meaning | None:
    """What is left of a sentence without the question's own words: "The capital of France is Paris"."""
    text = claim_of(plain(sentence[:MAX_ANSWER_CHARS])).rstrip(".!")
    subject, copula, name = text.partition("是")
    if copula and subject and subject in question.lowered:
        return question.meaning(name) if len(name) <= 2 * _MAX_NAME_WORDS and "," not in name else None
    asked = {_stem(word) for word in _WORDS.findall(question.lowered)} - _FILLER
    for clause in (text, text.partition(", ")[0]):
        words = list(_WORDS.finditer(clause))
        stems = [_stem(word[0]) for word in words]
        new = [index for index, stem in enumerate(stems) if stem not in asked and stem not in _FILLER]
        echoes = not asked.isdisjoint(stems) or stems[:1] in (["it"], ["that"])
        if not new or not echoes or NEGATION.search(clause):
            continue
        # A verb before "by" or "in" is the question's own in another form: "was written by".
        if len(new) > 1 and stems[new[0] + 1] in ("by", "in", "on", "at") and words[new[0]][0].islower():
            del new[0]
        if new[-1] - new[0] < _MAX_NAME_WORDS and asked.isdisjoint(stems[new[0] : new[-1]]):
            last = new[-1]
            # A name may end in a word of the question: "the Pacific Ocean".
            while last + 1 < len(words) and words[last + 1][0].istitle() and words[last][0].istitle():
                last += 1
            return question.meaning(clause[words[new[0]].start() : words[last].end()])
    return None


def stated_verdict(sentence: str, question: Question) -> Meaning | None:
    """Yes or no, from a sentence that only affirms or denies the question: "So 15 is not prime"."""
    text = claim_of(plain(sentence[:MAX_ANSWER_CHARS]))
    asked = {_stem(word) for word in _WORDS.findall(question.lowered)}
    said = {_stem(word) for word in _WORDS.findall(NEGATION.sub("", text))} - _FILLER - {"indeed", "number"}
    if len(said) < 2 or not said <= asked or NEGATION.search(question.lowered) or " or " in question.lowered:
        return None
    # Words alone cannot tell "A is larger than B" from its reverse.
    return None if " than " in text else question.meaning("no" if NEGATION.search(text) else "yes")


def _stem(word: str) -> str:
    word = word.lower().strip("\"'?.!¿()").removesuffix("'s")
    return word if word in _FILLER else word.removesuffix("ed").removesuffix("s").removesuffix("e")
