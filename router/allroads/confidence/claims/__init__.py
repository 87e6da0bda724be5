"""Sentences, compared by what they claim: their numbers, names, negations and other words."""

from allroads.confidence.claims.agreement import Strictness, agree, contradict, oppose, overlap
from allroads.confidence.claims.terms import Claims, Sort, Term, stems, uncited

__all__ = [
    "Claims",
    "Sort",
    "Strictness",
    "Term",
    "agree",
    "contradict",
    "oppose",
    "overlap",
    "stems",
    "uncited",
]
