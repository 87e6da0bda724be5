"""Finds the final answer of a reply, and decides whether two answers mean the same.

Start at `reader.py`. It looks for a marked answer (`marked.py`) and then for an unmarked one (`unmarked.py`).
Both use `stated.py` to pick the answer out of a sentence, and `meaning.py` to turn it into a value that can
be compared. What counts as an answer depends on what was asked, which `question.py` works out.
"""

from allroads.confidence.answers.reader import AnswerReader, compile_pattern
from allroads.confidence.answers.symbolic import warm_up

__all__ = ["AnswerReader", "compile_pattern", "warm_up"]
