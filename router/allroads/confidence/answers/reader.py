"""The answers of one request."""

import re
from collections.abc import Sequence

from allroads.confidence.answers.numerals import values
from allroads.confidence.replies import json_fields

_MARKED = re.compile(r'(?i)answer(?: is:?|\W{0,3}:|\(")([^\n]{1,80})|\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}')


class AnswerReader:
    def __init__(self, question: str, pattern: str | None = None) -> None:
        self._question = question

    def find(self, text: str) -> str | None:
        if field := json_fields(text).get("answer"):
            return self.tidy(field)
        if marked := _MARKED.findall(text):
            return self.tidy(marked[-1][0] or marked[-1][1])
        return self.tidy(text) if len(text.split()) == 1 else None

    def tidy(self, answer: str) -> str | None:
        answer = answer.strip(' \n*."()$')
        if letter := re.match(r"[A-J]\b", answer):
            return letter[0]
        numbers = values(answer)
        return next(iter(numbers)) if len(numbers) == 1 else answer or None

    def same(self, a: str, b: str) -> bool:
        return (self.tidy(a) or "").casefold() == (self.tidy(b) or "").casefold()

    def group(self, answers: Sequence[str | None]) -> list[list[int]]:
        groups: dict[str, list[int]] = {}
        for index, answer in enumerate(answers):
            if answer is not None:
                groups.setdefault((self.tidy(answer) or "").casefold(), []).append(index)
        return list(groups.values())
