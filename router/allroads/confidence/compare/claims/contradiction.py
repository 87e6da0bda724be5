"""Whether two texts that need not say the same, such as two explanations, say opposite things.

Working is long and freely worded, so this reads only the words of each clause, and is quicker than `Claims`.
"""

import re
from collections.abc import Container, Set
from functools import cache
from typing import NamedTuple

from propcache.api import cached_property

from allroads.confidence.compare.claims.terms import COPULA, TermKind, is_courtesy, known_word
from allroads.confidence.text import lexicon
from allroads.confidence.text.numbers import DIGITS, numbers_in
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.steps import clip
from allroads.confidence.work_limit import spend

_CLAUSE_END = re.compile(r"[,;:](?= )|[()]| (?:but|while|whereas|although|and|because|since|so|which) ")
_WORD = re.compile(rf"{DIGITS.pattern}|[\u3400-\u9fff]|[^\W\d_]+")
_NOT = re.compile(r"(?:(?<=can)not|n['’]t)\b")
_FORMULA = re.compile(r"[=\\]|\d ?[+*×÷/] ?\d")
_COMMAND = re.compile(
    r"\W*(?:please|always|never|do not|don['’]t|avoid|warning|caution|important|make sure|be sure"
    r"|(?:take|keep|store|run|give|call|use|inject|apply|swallow|mix|put|send) (?:it|them|this|these))\b"
)
_ADVICE = re.compile(
    r"\byou (?:can|may|must|should)"
    r"|\b(?:is|are|not|['’]s|n['’]t) (?:\w+ly )?(?:(?:un)?safe|dangerous|harm\w+)\b"
)
_PLAN = re.compile(
    r"\W*(?:i|let['’]s|let (?:me|us|\w)|we|first|next|now|then|here|step|to"
    r"|(?:this|the) (?:\w+ )?(?:query|code|function|script|command|statement|program|solution)"
    r"|this (?!is|has)(?:\w+s|will)"
    r"|(?:add|subtract|multipl|divid|count|calculat|comput|find"
    r"|solv|sum|think|work|check|convert|simplif|substitut)(?:e|y|ing|ying)?"
    r"(?=\W*$|,| (?:the|th[eo]se|them|this|it|up|out|all|both|each|by|for|step|gives|\W?\d)))\b"
)
_WEIGHING = frozenset(
    """if whether suppose assume assumes assuming assumption option options choice choices argue argues
    argument premise premises conclusion""".split()  # noqa: SIM905
)
_DENYING = lexicon.DENIALS.keys() | {"t", "cannot"}
_COPULAS = ("is", "are", "was", "were", "s")
_IGNORED = lexicon.CLAIM_FILLER | lexicon.ROLES.keys() | lexicon.CONTRASTS.keys()
_MOST_SENTENCES = 200
_STEM_CHARS = 4
_BRIEF_SENTENCES = 4
_LEAST_WORDS = 3
_LONGEST_ENDING = 2


class _Clause(NamedTuple):
    words: tuple[str, ...]
    """In order, with any copula, and without negations."""
    terms: frozenset[str]
    particulars: frozenset[tuple[TermKind, str]]
    """Its names, numbers and qualifiers."""
    is_denied: bool
    is_advice: bool
    is_tentative: bool
    """It plans or describes the work, or weighs a possibility, and so claims little."""


class Statements:
    """A text, as sentences that affirm or deny something. Each is read only when it is needed."""

    def __init__(self, text: str, *, weighs_options: bool) -> None:
        """A reply that `weighs_options` is an argument, however short it is."""
        self.sentences = {each: each.lower() for each in sentences(clip(text))[-_MOST_SENTENCES:]}
        """Each, and its lower case."""
        self.clauses_of = cache(_clauses)
        self._is_short = len(self.sentences) <= _BRIEF_SENTENCES and not weighs_options

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(term for clause in self.clauses() for term in clause.terms)

    @cached_property
    def pointed(self) -> list[tuple[str, _Clause]]:
        """The clauses that deny something or give advice, each with its sentence."""
        likely = [each for each, lowered in self.sentences.items() if _may_be_pointed(lowered)]
        found = ((each, clause) for each in likely for clause in self.clauses_of(each))
        return [(each, clause) for each, clause in found if clause.is_denied or clause.is_advice]

    def clauses(self, *, besides: Container[str] = (), holding: str = "") -> list[_Clause]:
        """The clauses of its sentences, but for those in `besides` and those that lack the text `holding`."""
        spend(len(self.sentences))
        chosen = (
            each for each, lowered in self.sentences.items() if holding in lowered and each not in besides
        )
        return [clause for each in chosen for clause in self.clauses_of(each)]

    def is_brief_beside(self, other: "Statements") -> bool:
        """Whether it is short, or has one sentence of its own.

        A long argument weighs both sides of a point, and a brief text means each thing that it says.
        """
        return self._is_short or len(self.sentences.keys() - other.sentences.keys()) == 1 < len(
            self.sentences
        )


def contradict_in_passing(a: Statements, b: Statements, asked: Set[str]) -> bool:
    """Whether one text denies what the other affirms, or puts something else in its place.

    `asked` are the terms of the question, which two replies share whatever they say.
    """
    is_brief = a.is_brief_beside(b) and b.is_brief_beside(a)
    for own, other in ((a, b), (b, a)):
        pointed = (clause for sentence, clause in own.pointed if sentence not in other.sentences)
        for ours in own.clauses(besides=other.sentences) if is_brief else pointed:
            # In a long argument only a flat denial counts, and few sentences have the words for one.
            holding = "" if is_brief or ours.is_advice else max(ours.words, key=len)[:_STEM_CHARS]
            for theirs in other.clauses(besides=own.sentences, holding=holding):
                is_heeded = theirs.is_advice or len(other.sentences) <= _BRIEF_SENTENCES
                if _clash(
                    ours, theirs, own, other, asked, is_meant=is_brief or (ours.is_advice and is_heeded)
                ):
                    return True
    return False


def add_different_things(a: Statements, b: Statements, asked: Set[str]) -> bool:
    """Whether each of two brief texts tells the reader something of its own that is not working.

    No rule can tell whether such remarks are compatible, as "Avoid alcohol" and "Wine is fine" are not.
    """
    if not (a.is_brief_beside(b) and b.is_brief_beside(a)):
        return False
    ours, theirs = _remarks(a, asked), _remarks(b, asked)
    return bool(ours - theirs and theirs - ours)


def _clash(
    a: _Clause, b: _Clause, ours: Statements, theirs: Statements, asked: Set[str], *, is_meant: bool
) -> bool:
    """Whether two clauses cannot both hold. `is_meant` is for a brief text, or advice."""
    spend(1)
    if a.is_denied == b.is_denied:
        return is_meant and _replaces(a, b, ours, theirs, asked)
    return _is_about_the_same(a, b, asked, is_meant) and not (
        _takes_both_sides(ours, a, b) or _takes_both_sides(theirs, b, a)
    )


def _remarks(text: Statements, asked: Set[str]) -> set[tuple[str, ...]]:
    """The sentences that show no sign of being working, such as a plan or a step of a sum."""
    remarks, is_numeric = set(), any(term[0].isdigit() for term in asked)
    for clauses in map(text.clauses_of, text.sentences):
        words = tuple(word for clause in clauses for word in clause.words if word != COPULA)
        has_figure = is_numeric and any(word[0].isdigit() for word in words)
        is_recap = 2 * sum(word in asked for word in words) > len(words)
        if words and (clauses[0].is_advice or not (clauses[0].is_tentative or has_figure or is_recap)):
            remarks.add(words)
    return remarks


def _is_about_the_same(a: _Clause, b: _Clause, asked: Set[str], is_meant: bool) -> bool:
    shared = a.terms & b.terms
    if not is_meant:
        return a.terms == b.terms and len(shared) > 1 and not (a.is_tentative or b.is_tentative)
    if a.is_advice or b.is_advice:
        return bool(shared if a.is_advice and b.is_advice else shared - asked) or a.terms == b.terms
    is_central = shared - asked and 2 * len(shared) >= min(len(a.terms), len(b.terms))
    return bool(is_central) or 2 * len(shared) > len(a.terms | b.terms)


def _takes_both_sides(text: Statements, own: _Clause, opposed: _Clause) -> bool:
    """Whether a text also says of these terms what the other text says."""
    shared = own.terms & opposed.terms
    return any(each.is_denied == opposed.is_denied and shared <= each.terms for each in text.clauses())


def _replaces(a: _Clause, b: _Clause, ours: Statements, theirs: Statements, asked: Set[str]) -> bool:
    """Whether two clauses are alike but for a name, a number, a qualifier, their ending or a swap."""
    only_a, only_b, shared = a.terms - theirs.terms, b.terms - ours.terms, a.terms & b.terms
    if a.is_tentative or b.is_tentative:
        return False
    if a.terms == b.terms and COPULA not in a.words and len(a.words) == len(b.words):
        # As in "the tenant pays the landlord", where two terms have changed places around a third.
        moved = [place for place, (x, y) in enumerate(zip(a.words, b.words, strict=True)) if x != y]
        return len(moved) == 2 and moved[1] - moved[0] > 1
    if not (only_a and only_b):
        return False
    if len(shared) >= max(len(only_a), len(only_b)):
        sorts_a = {sort for sort, term in a.particulars if term in only_a}
        sorts_b = {sort for sort, term in b.particulars if term in only_b}
        # In a sum, one reply may recall a figure that the other does not.
        if sorts_a & sorts_b == {TermKind.NUMBER}:
            return len(shared) > 1 and asked.isdisjoint(only_a | only_b)
        # The question's own words stand for different things, where others may be synonyms.
        are_alternatives = len(only_a | only_b) == 2 and only_a | only_b <= asked and len(shared) > 1
        if sorts_a & sorts_b or are_alternatives or (a.is_advice and b.is_advice):
            return True
    # In the middle of a clause, two words are most often a verb and its synonym.
    start = next((i for i, (x, y) in enumerate(zip(a.words, b.words, strict=False)) if x != y), 0)
    endings = frozenset(a.words[start:]), frozenset(b.words[start:])
    return bool(start) and endings == (only_a, only_b) and max(map(len, endings)) <= _LONGEST_ENDING


def _gives_advice(lowered: str) -> bool:
    # The tests for single words are many times quicker than the pattern.
    may_advise = "you" in lowered or "safe" in lowered or "danger" in lowered or "harm" in lowered
    return bool(_COMMAND.match(lowered) or (may_advise and _ADVICE.search(lowered)))


def _may_be_pointed(lowered: str) -> bool:
    """Whether a sentence may give advice or flatly deny something, as far as its words alone show."""
    words = _WORD.findall(lowered)
    return (not _DENYING.isdisjoint(words) and _WEIGHING.isdisjoint(words)) or _gives_advice(lowered)


def _clauses(sentence: str) -> list[_Clause]:
    """The clauses of a sentence. A formula, a courtesy or a word or two has none."""
    lowered = sentence.lower()
    all_words = _WORD.findall(lowered)
    if len(all_words) < _LEAST_WORDS or _FORMULA.search(sentence) or is_courtesy(sentence):
        return []
    is_advice = _gives_advice(lowered)
    is_tentative = not is_advice and bool(_PLAN.match(lowered) or not _WEIGHING.isdisjoint(all_words))
    found = []
    for clause in _CLAUSE_END.split(_NOT.sub(" not", sentence)):
        words, particulars, is_denied = [], set(), False
        for place, written in enumerate(_WORD.findall(clause)):
            word = written.lower()
            if word in lexicon.DENIALS:
                word, is_denied = lexicon.DENIALS[word], not is_denied
            if word in _COPULAS:
                words.append(COPULA)
            elif word and word not in _IGNORED and not (len(word) == 1 and word.islower()):
                key, sort = (
                    (min(numbers_in(word), default=word), TermKind.NUMBER)
                    if word[0].isdigit()
                    else known_word(word)
                )
                words.append(key)
                if sort or (place and written[0].isupper()):
                    particulars.add((sort or TermKind.NAME, key))
        if terms := frozenset(words) - {COPULA}:
            found.append(
                _Clause(tuple(words), terms, frozenset(particulars), is_denied, is_advice, is_tentative)
            )
    return found
