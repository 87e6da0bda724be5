"""Final answers: found in a reply, and compared by meaning."""

from allroads.confidence.answers.reader import AnswerReader, compile_pattern
from allroads.confidence.answers.symbolic import warm_up
from allroads.confidence.text.numbers import values

__all__ = ["AnswerReader", "compile_pattern", "values", "warm_up"]
