"""Whether an answer is right: by the gold answer, or else by the large model's."""

from allroads.confidence.answers import AnswerReader
from allroads.recording.format import Reply, Row


class Grader:
    """Grades the answers to one question, comparing them by meaning as the proxy does."""

    def __init__(self, row: Row, pattern: str | None = None) -> None:
        self._reader = AnswerReader(row.question, pattern)
        self._answers: dict[str, str | None] = {}
        self._verdicts: dict[str, bool] = {}
        self._literal = row.gold is None and row.large[0].canonical is not None
        self.reference = self.answer(row.large[0]) if row.gold is None else self._read_gold(row.gold)
        """None when there is no gold answer and the large model gave none: nothing can be graded."""

    def _read_gold(self, gold: str) -> str:
        # Data sets often give a worked solution, whose last line holds the answer.
        stated = self._reader.find(gold) if "\n" in gold else None
        return stated or self._reader.tidy(gold) or gold

    def answer(self, reply: Reply) -> str | None:
        """The short answer that a reply states."""
        if not reply.usable:
            return None
        if reply.text not in self._answers:
            self._answers[reply.text] = self._reader.find(reply.text)
        return reply.canonical or self._answers[reply.text]

    def right(self, answer: str | None) -> bool:
        if answer is None or self.reference is None:
            return False
        if self._literal:
            return answer == self.reference
        if answer not in self._verdicts:
            self._verdicts[answer] = self._reader.same(answer, self.reference)
        return self._verdicts[answer]

    def right_reply(self, reply: Reply) -> bool:
        return self.right(self.answer(reply))
