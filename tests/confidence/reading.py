"""Replies, read and compared as the proxy does."""

from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind, Sample, calls_in


def sample_of(reply):
    """From a text, or from a list of tool calls."""
    return Sample(reply) if isinstance(reply, str) else Sample(tool_calls=calls_in(reply))


class Reader:
    def __init__(self, request="What is it?", pattern=None, json_fields=()):
        self.comparison = Comparison(RequestView(request), pattern, json_fields)

    def read(self, reply):
        return self.comparison.read(sample_of(reply))

    def kind(self, reply):
        return (reading := self.read(reply)) and reading.kind

    def find(self, reply):
        """The short answer, if it has one."""
        return self.read(reply).answer if self.kind(reply) == Kind.SHORT_ANSWER else None

    def agree(self, *replies):
        return self.comparison.groups([*map(self.read, replies)]) == [list(range(len(replies)))]

    def difference(self, a, b):
        return self.comparison.difference(self.read(a), self.read(b))

    def given(self, answer):
        return self.comparison.read(Sample(answer=answer))

    def tidy(self, answer):
        return (reading := self.given(answer)) and reading.answer

    def group(self, answers):
        return self.comparison.groups([*map(self.given, answers)])

    def compare(self, answer, truth):
        return self.comparison.is_right(Sample(answer=answer), truth)

    def same(self, a, b):
        return self.group([a, b]) == [[0, 1]]
