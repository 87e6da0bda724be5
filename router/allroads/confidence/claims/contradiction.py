"""Whether two texts that need not say the same, such as two explanations, say opposite things.

Working is long and freely worded, so this reads only the words of each clause, and is quicker than `Claims`.
"""

import re
from collections.abc import Set
from typing import NamedTuple

from allroads.confidence.answers.sentences import sentences
from allroads.confidence.claims import lexicon
from allroads.confidence.claims.terms import COPULA, Sort, known_word
from allroads.confidence.steps import clip
from allroads.confidence.work import spend

_CLAUSE_END = re.compile(r"[,;:](?= )|[()]| (?:but|while|whereas|although|and|because|since|so|which) ")
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[\u3400-\u9fff]|[^\W\d_]+")
_NOT = re.compile(r"(?:(?<=can)not|n['’]t)\b")
_FORMULA = re.compile(r"[=\\]")
_ADVICE = re.compile(
    r"^\W*(?:please|always|never|do not|don['’]t|avoid|warning|caution|important)\b"
    r"|\byou (?:can|may|must|should)"
    r"|\b(?:is|are|not|['’]s|n['’]t) (?:\w+ly )?(?:(?:un)?safe|dangerous|harm\w+)\b"
)
_PLAN = re.compile(r"\W*(?:i|let|we|first|next|now|here|step|to)\b")
_WEIGHING = re.compile(r"\b(?:if|whether|suppose|assum\w+|options?|choices?|argu\w+|premises?|conclusion)\b")
_COPULAS = ("is", "are", "was", "were", "s")
_IGNORED = lexicon.LIGHT | lexicon.ROLES.keys() | lexicon.CONTRASTS.keys()
_MOST_CLAUSES = 200
_BRIEF_SENTENCES = 4
_LONGEST_ENDING = 2


class _Clause(NamedTuple):
    words: tuple[str, ...]
    """In order, with any copula, and without negations."""
    terms: frozenset[str]
    particulars: frozenset[tuple[Sort, str]]
    """Its names, numbers and qualifiers."""
    is_denied: bool
    is_advice: bool
    is_tentative: bool
    """It plans the work or weighs a possibility, and so claims little."""


class Statements:
    """A text, as clauses that affirm or deny something."""

    def __init__(self, text: str) -> None:
        said = sentences(clip(text))
        worded = [sentence for sentence in said if not _FORMULA.search(sentence)]
        self.clauses = [clause for sentence in worded[-_MOST_CLAUSES:] for clause in _clauses(sentence)]
        del self.clauses[:-_MOST_CLAUSES]
        self.terms = frozenset(term for clause in self.clauses for term in clause.terms)
        self.is_brief = len(worded) == len(said) <= _BRIEF_SENTENCES
        """A long argument weighs both sides of a point, and a brief one means each thing that it says."""


def contradict_in_passing(a: Statements, b: Statements, asked: Set[str], *, is_problem: bool) -> bool:
    """Whether one text denies what the other affirms, or puts something else in its place.

    `asked` are the terms of the question, which two replies share whatever they say. `is_problem` is
    for a sum or a choice between options, where even a brief text is an argument.
    """
    is_brief = a.is_brief and b.is_brief and not is_problem
    for own, other in ((a, b), (b, a)):
        for ours in own.clauses:
            if not (ours.is_denied or ours.is_advice or is_brief):
                continue
            spend(len(other.clauses))
            for theirs in other.clauses:
                is_meant = is_brief or (ours.is_advice and (theirs.is_advice or other.is_brief))
                if ours.is_denied == theirs.is_denied:
                    if is_meant and _replaces(ours, theirs, own, other):
                        return True
                elif _is_about_the_same(ours, theirs, asked, is_meant) and not (
                    _takes_both_sides(own, ours, theirs) or _takes_both_sides(other, theirs, ours)
                ):
                    return True
    return False


def _is_about_the_same(a: _Clause, b: _Clause, asked: Set[str], is_meant: bool) -> bool:
    shared = a.terms & b.terms
    if not is_meant:
        return a.terms == b.terms and len(shared) > 1 and not (a.is_tentative or b.is_tentative)
    return (
        bool(shared - asked)
        or 2 * len(shared) > len(a.terms | b.terms)
        or (a.is_advice and b.is_advice and bool(shared))
    )


def _takes_both_sides(text: Statements, own: _Clause, opposed: _Clause) -> bool:
    """Whether a text also says of these terms what the other text says."""
    spend(len(text.clauses))
    shared = own.terms & opposed.terms
    return any(each.is_denied == opposed.is_denied and shared <= each.terms for each in text.clauses)


def _replaces(a: _Clause, b: _Clause, ours: Statements, theirs: Statements) -> bool:
    """Whether two clauses are alike but for a name, a number, a qualifier or their ending."""
    only_a, only_b = a.terms - theirs.terms, b.terms - ours.terms
    if not (only_a and only_b) or a.is_tentative or b.is_tentative:
        return False
    sorts_a = {sort for sort, term in a.particulars if term in only_a}
    sorts_b = {sort for sort, term in b.particulars if term in only_b}
    if sorts_a & sorts_b and len(a.terms & b.terms) >= max(len(only_a), len(only_b)):
        return len(a.terms & b.terms) > 1 or sorts_a != {Sort.NUMBER}
    # In the middle of a clause, two words are most often a verb and its synonym.
    start = next((i for i, (x, y) in enumerate(zip(a.words, b.words, strict=False)) if x != y), 0)
    endings = frozenset(a.words[start:]), frozenset(b.words[start:])
    return bool(start) and endings == (only_a, only_b) and max(map(len, endings)) <= _LONGEST_ENDING


def _clauses(sentence: str) -> list[_Clause]:
    lowered = sentence.lower()
    is_advice = bool(_ADVICE.search(lowered))
    is_tentative = not is_advice and bool(_PLAN.match(lowered) or _WEIGHING.search(lowered))
    found = []
    for clause in _CLAUSE_END.split(_NOT.sub(" not", sentence)):
        words, particulars, denials = [], set(), 0
        for place, written in enumerate(_WORD.findall(clause)):
            word = written.lower()
            if word in lexicon.DENIALS:
                denials += 1
                word = lexicon.DENIALS[word]
            if word in _COPULAS:
                words.append(COPULA)
            elif word and word not in _IGNORED and not (len(word) == 1 and word.islower()):
                key, sort = (word, Sort.NUMBER) if word[0].isdigit() else known_word(word)
                words.append(key)
                if sort or (place and written[0].isupper()):
                    particulars.add((sort or Sort.NAME, key))
        if terms := frozenset(words) - {COPULA}:
            found.append(
                _Clause(
                    tuple(words), terms, frozenset(particulars), denials % 2 == 1, is_advice, is_tentative
                )
            )
    return found
