"""Sentences, compared by what they claim: their numbers, names, negations and other words."""

from allroads.confidence.compare.claims.agreement import (
    Strictness,
    agree,
    contradict,
    in_one_order,
    oppose,
    overlap,
)
from allroads.confidence.compare.claims.contradiction import (
    Statements,
    add_different_things,
    contradict_in_passing,
)
from allroads.confidence.compare.claims.terms import Claims, Term, TermKind, citations, stems, uncited

__all__ = [
    "Claims",
    "Statements",
    "Strictness",
    "Term",
    "TermKind",
    "add_different_things",
    "agree",
    "citations",
    "contradict",
    "contradict_in_passing",
    "in_one_order",
    "oppose",
    "overlap",
    "stems",
    "uncited",
]
