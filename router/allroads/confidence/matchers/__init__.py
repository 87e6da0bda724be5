"""Matchers decide which steps of different chains say the same."""

from allroads.confidence.matchers.base import ExactMatcher, Judge, Match, Matcher
from allroads.confidence.matchers.lexical import LexicalMatcher
from allroads.confidence.settings import MatcherName

__all__ = ["Judge", "Match", "Matcher", "build_matcher"]


def build_matcher(name: MatcherName, question: str, judge: Judge | None = None) -> Matcher:
    return ExactMatcher() if name == "exact" else LexicalMatcher()
