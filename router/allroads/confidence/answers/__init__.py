"""Final answers: found in a reply, and compared by meaning."""

from allroads.confidence.answers.numerals import values
from allroads.confidence.answers.reader import AnswerReader, compile_pattern
from allroads.confidence.answers.symbolic import warm_up

__all__ = ["AnswerReader", "compile_pattern", "values", "warm_up"]
