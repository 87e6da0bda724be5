"""Sentences, compared by what they claim: their numbers, names, negations and other words."""

from allroads.confidence.claims.agreement import Strictness, agree, contradict, in_one_order, oppose, overlap
from allroads.confidence.claims.contradiction import (
    Statements,
    add_different_things,
    contradict_in_passing,
)
from allroads.confidence.claims.terms import Claims, Sort, Term, citations, stems, uncited

__all__ = [
    "Claims",
    "Sort",
    "Statements",
    "Strictness",
    "Term",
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
