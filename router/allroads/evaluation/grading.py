"""Whether a reply is right: by the gold answer, or else by the large model's."""

from allroads.confidence.comparers import Comparison
from allroads.confidence.samples import Kind
from allroads.confidence.settings import ScoringSettings
from allroads.recording.format import Reply, Row


class Grader:
    """Grades the replies to one question, comparing them as the proxy does."""

    def __init__(self, row: Row, settings: ScoringSettings | None = None) -> None:
        settings, asked = settings or ScoringSettings(), row.asked
        self._row = row
        self._comparison = Comparison(asked, settings.answer_pattern, settings.json_fields)
        self._is_answer_due = asked.question.is_closed or bool(settings.answer_pattern)
        self._large = self._comparison.read(row.large[0].sample()) if row.gold is None else None
        self.can_grade = row.gold is not None or self.has_answer(row.large[0])

    def right(self, reply: Reply) -> bool:
        if self._row.gold is not None:
            return bool(self._comparison.is_right(reply.sample(), self._row.gold))
        own = self._comparison.read(reply.sample())
        return bool(
            self.can_grade and own and self._large and self._comparison.difference(own, self._large) is None
        )

    def has_answer(self, reply: Reply) -> bool:
        own = self._comparison.read(reply.sample())
        return own is not None and not (own.kind == Kind.PROSE and self._is_answer_due)

    def right_sample(self, index: int) -> bool:
        return self.right(self._row.small[index])
