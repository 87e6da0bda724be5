"""The quick tests that spare reading long working must never hide a contradiction in it."""

import pytest

from allroads.confidence.answers.question import Question
from allroads.confidence.compare.claims.contradiction import ContradictionFinder


def contradict_in_long_working(a, b):
    texts = [
        " ".join([*(f"{name} counted shelf {n}." for n in range(5)), claim])
        for name, claim in (("Ana", a), ("Ben", b))
    ]
    return ContradictionFinder(Question("How many are left?")).contradict(*texts)


@pytest.mark.parametrize(
    ("affirmed", "denied"),
    [
        ("The warehouse ships lamps.", "The warehouse doesn't ship lamps."),
        ("The warehouse ships lamps.", "The warehouse doesn’t ship lamps."),
        ("The warehouse can ship lamps.", "The warehouse cannot ship lamps."),
        ("The warehouse can ship lamps.", "The warehouse can't ship lamps."),
        ("The warehouse will ship lamps.", "The warehouse won’t ship lamps."),
        ("The warehouse retains lamps.", "The warehouse never kept lamps."),
        ("The warehouse permit is valid.", "The warehouse permit is invalid."),
        ("The warehouse holds 1,200.0 lamps.", "The warehouse does not hold 1200 lamps."),
        ("THE CAFÉ SELLS LAMPS.", "It rains, and the café sells no lamps."),
    ],
)
def test_a_denial_is_found_however_it_is_written(affirmed, denied):
    assert contradict_in_long_working(affirmed, denied)
    assert contradict_in_long_working(denied, affirmed)


@pytest.mark.parametrize("other", ["The warehouse ships no desks.", "If the warehouse ships no lamps, stop."])
def test_a_denial_of_something_else_or_a_hypothesis_is_no_contradiction(other):
    assert not contradict_in_long_working("The warehouse ships lamps.", other)
