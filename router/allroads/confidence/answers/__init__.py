"""Final answers: found in a reply, and compared by meaning."""

from allroads.confidence.answers.numerals import values
from allroads.confidence.answers.reader import AnswerReader

__all__ = ["AnswerReader", "values"]
