"""Matchers decide which steps of different chains say the same thing.

base.py has the interface, and lexical.py the default. To add one, name it in `MatcherName` and
`build_matcher`.
"""

from typing import Literal

from allroads.confidence.scoring.matchers.base import ExactMatcher, Judge, Match, Matcher
from allroads.confidence.scoring.matchers.judge import JudgeMatcher
from allroads.confidence.scoring.matchers.lexical import LexicalMatcher
from allroads.confidence.scoring.matchers.semantic import EmbeddingMatcher, NliMatcher
from allroads.errors import InputError

__all__ = ["Judge", "LexicalMatcher", "Match", "Matcher", "MatcherName", "build_matcher"]

MatcherName = Literal["exact", "lexical", "embedding", "nli", "llm"]


def build_matcher(name: MatcherName, lexical: LexicalMatcher, question: str, judge: Judge | None) -> Matcher:
    """Make the matcher of this name. All but `exact` use `lexical` for each step's words and numbers."""
    match name:
        case "exact":
            return ExactMatcher()
        case "lexical":
            return lexical
        case "embedding":
            return EmbeddingMatcher(lexical)
        case "nli":
            return NliMatcher(lexical)
        case "llm":
            if judge is None:
                raise InputError("the llm matcher needs a model to judge the steps, and none was given")
            return JudgeMatcher(lexical, question, judge)
