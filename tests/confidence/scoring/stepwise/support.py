"""Chains for one word problem, and files made of them."""

import json

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.confidence.settings import ScoringSettings

QUESTION = "Ann has 3 boxes of 4 pens. She buys 5 more and sells them all at $2 each. What does she earn?"
RIGHT = ["She starts with 3 * 4 = 12 pens.", "Then she has 12 + 5 = 17 pens.", "She earns 17 * 2 = 34."]
REWORDED = ["The boxes hold 4 x 3 = 12.", "Adding the new ones, 5 + 12 = 17.", "Sales bring 2 x 17 = 34."]
WRONG = ["She starts with 3 * 4 = 12 pens.", "Then she has 12 - 5 = 7 pens.", "She earns 7 * 2 = 14."]


def assess(*chains, question=QUESTION):
    """Each chain is its steps and its answer."""
    samples = [Sample(steps=tuple(steps), answer=answer) for steps, answer in chains]
    return Assessor(RequestView(question), ScoringSettings()).assess(samples)


def problem(boxes):
    """A question, a right chain and its answer, and a chain that goes wrong in its second step."""

    def chain(sign, pens):
        return [
            f"She starts with {boxes} * 4 = {boxes * 4} pens.",
            f"Then she has {boxes * 4} {sign} 5 = {pens} pens.",
            f"She earns {pens} * 2 = {pens * 2}.",
            f"The answer is {pens * 2}.",
        ]

    question = QUESTION.replace("3 boxes", f"{boxes} boxes")
    return question, chain("+", boxes * 4 + 5), str(boxes * 8 + 10), chain("-", boxes * 4 - 5)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def labelled(sizes):
    """For each size, one wrong chain and one correct one, in the steps format."""
    for question, right, gold, wrong in map(problem, sizes):
        row = {"question": question, "gold": gold, "others": ["\n".join(right)] * 2}
        yield {**row, "steps": wrong, "first_error": 1}
        yield {**row, "steps": right, "first_error": None}


def recorded(sizes):
    for question, right, gold, wrong in map(problem, sizes):
        replies = [{"model": "small", "text": "\n".join(steps)} for steps in (right, wrong, right, right)]
        yield {"question": question, "gold": gold, "small": replies, "large": replies[:1]}
