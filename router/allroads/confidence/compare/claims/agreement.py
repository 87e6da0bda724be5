"""Decides whether two texts say the same: they share enough terms, and do not contradict each other."""

from collections import Counter, defaultdict
from collections.abc import Container
from enum import Enum, auto
from itertools import accumulate, pairwise

from allroads.confidence.compare.claims.terms import COPULA, Claims
from allroads.confidence.text.lexicon import MAY_BE_ADDED
from allroads.confidence.text.words import TermKind, stems

_MAY_BE_ADDED = stems(" ".join(MAY_BE_ADDED))
_LEAST_SHARED = 0.5


class Strictness(Enum):
    """How many of their terms two texts must share in order to agree."""

    EXACT = auto()
    """The same terms, as for a search query."""
    ANSWER = auto()
    """The same terms, except for those of the question and a few verbs that add little."""
    REMARK = auto()
    """Half of their terms, as for a summary beside fields that are compared exactly."""


def agree(a: Claims, b: Claims, strictness: Strictness, asked: Container[str] = ()) -> bool:
    """Return whether two texts say the same. Either may leave out the question's terms, which are `asked`."""
    only_a, only_b = a.counts.keys() - b.counts.keys(), b.counts.keys() - a.counts.keys()
    shared = len(a.counts) - len(only_a)
    if strictness is Strictness.REMARK:
        is_alike = shared >= _LEAST_SHARED * min(len(a.counts), len(b.counts)) and bool(shared)
    elif strictness is Strictness.EXACT:
        is_alike = not only_a and not only_b
    elif (
        only_a
        and only_b
        and not any(b.kinds[key] == TermKind.NUMBER for key in a.counts.keys() - only_a if key not in asked)
    ):
        # Each text has terms that the other lacks, and they share no number beyond the question's. The
        # differing terms may then be the answer, even if they come from the question.
        is_alike = False
    else:
        new_a, new_b = ({key for key in only if key not in asked} for only in (only_a, only_b))
        is_alike = (
            not (new_a and new_b)
            and new_a | new_b <= _MAY_BE_ADDED
            and bool(shared or not (only_a or only_b))
        )
    return is_alike and not contradict(a, b, asked)


def contradict(a: Claims, b: Claims, asked: Container[str] = ()) -> bool:
    """Return whether two texts differ in a way that rewording does not explain."""
    lone = [(own, key) for own, other in ((a, b), (b, a)) for key in own.counts.keys() - other.counts.keys()]
    return (
        make_opposite_claims(a, b)
        or any(own.kinds[key] == TermKind.QUALIFIER and key not in asked for own, key in lone)
        or any(b.names.get(key, name) != name for key, name in a.names.items())
        or _differ_in_tense_or_person(a, b)
        or bool(
            _neighbours_of_extra_terms(a, a.counts - b.counts)
            & _neighbours_of_extra_terms(b, b.counts - a.counts)
        )
        or _differ_in_roles(a, b)
        or _have_swapped_terms(a, b)
    )


def make_opposite_claims(a: Claims, b: Claims) -> bool:
    """Return whether each has a number, name or qualifier of its own, or only one denies something."""
    ours, theirs = ({own.kinds[key] for key in own.counts - other.counts} for own, other in ((a, b), (b, a)))
    return bool(ours & theirs - {TermKind.WORD}) or _negated_clauses(a, b) != _negated_clauses(b, a)


def have_same_order(a: Claims, b: Claims) -> bool:
    """Return whether the terms that both have come in the same order."""
    ours, theirs = ([term.key for term in x.terms if term.key in y.counts] for x, y in ((a, b), (b, a)))
    return [*dict.fromkeys(ours)] == [*dict.fromkeys(theirs)]


def overlap(a: Claims, b: Claims) -> float:
    """Return the Jaccard index of their terms."""
    shared = len(a.counts.keys() & b.counts.keys())
    return shared and shared / (len(a.counts) + len(b.counts) - shared)


def _differ_in_tense_or_person(a: Claims, b: Claims) -> bool:
    """Return whether tense or person differ: "has shipped" or "will ship", "we owe" or "you owe"."""
    ours, theirs = (
        {contrast for contrast, _ in x.sides.keys() - y.sides.keys()} for x, y in ((a, b), (b, a))
    )
    first, second = ([side for contrast, side in each.sides if contrast == "party"] for each in (a, b))
    return bool(ours & theirs) or (len(first) > 1 and first == second[::-1])


def _negated_clauses(own: Claims, other: Claims) -> list[list[str]]:
    """List, for each negated clause, the terms in it that both texts have."""
    if "not" not in own.counts:
        return []
    clauses = defaultdict(list)
    for term in own.terms:
        if term.kind == TermKind.NEGATION or term.key in other.counts:
            clauses[term.clause].append(term.key)
    return sorted(sorted(keys) for keys in clauses.values() if "not" in keys)


def _neighbours_of_extra_terms(claims: Claims, more: Counter[str]) -> set[tuple[str, str]]:
    """Return the keys on either side of each run of the terms in `more`.

    If both texts have a run of their own between the same two keys, one has replaced the other.
    """
    places, before, is_open = set(), "", False
    for key in [*(term.key for term in claims.terms), ""]:
        if key in more:
            is_open = True
        else:
            if is_open:
                places.add((before, key))
            before, is_open = key, False
    return places


def _differ_in_roles(a: Claims, b: Claims) -> bool:
    """Return whether a term follows different prepositions, as in "to Berlin" and "from Berlin"."""
    ours, theirs = (
        {(term.key, term.role) for term in each.terms if term.role not in ("", COPULA)} for each in (a, b)
    )
    return bool({key for key, _ in ours - theirs} & {key for key, _ in theirs - ours})


def _have_swapped_terms(a: Claims, b: Claims) -> bool:
    """Return whether two terms have changed places, as in "gold is heavier than lead", or two steps have.

    A phrase may move freely, and so may a clause that only states a fact.
    """
    waiting = defaultdict(list)
    for place, term in reversed(list(enumerate(b.terms))):
        if a.counts[term.key] == b.counts[term.key]:
            waiting[term.key].append(place)
    pairs = [(term, waiting[term.key].pop()) for term in a.terms if term.key in waiting]
    places = [place for _, place in pairs]
    if TermKind.WORD not in a.kinds.values():
        # A text with no ordinary words is not a sentence, and only the order gives its terms their meaning.
        return places != sorted(places)
    if a.is_sequence or b.is_sequence:
        clauses = [(term.clause, b.terms[place].clause) for term, place in pairs if not term.role]
        if any(x < next_x and y > next_y for (x, y), (next_x, next_y) in pairwise(clauses)):
            return True
    highest_before, lowest_after = accumulate(places, max), reversed(list(accumulate(reversed(places), min)))
    return any(
        high > place > low for high, place, low in zip(highest_before, places, lowest_after, strict=True)
    ) or any(
        here == there + 1
        and first.clause == second.clause
        and a.kinds[first.key] == b.kinds[second.key]
        and (a.kinds[first.key] != TermKind.WORD or second.role == b.terms[here].role)
        for (first, here), (second, there) in pairwise(pairs)
    )
