import pytest

from allroads.confidence.text.numbers import numbers_in


@pytest.mark.parametrize(
    ("step", "numbers"),
    [
        ("She pays $1,200.50 for 3 chairs.", {"1200.5", "3"}),
        ("16 - 3 - 4 = 9.", {"16", "3", "4", "9"}),
        ("2.0 is 2, and .5 is 0.50", {"2", "0.5"}),
        (r"\frac{1{,}000}{8}", {"1000", "8"}),
        ("１８ and 2³", {"18", "2", "3"}),
        ("the points 1,2 and 3", {"1", "2", "3"}),
        ("no numbers", set()),
    ],
)
def test_numbers_in(step, numbers):
    assert numbers_in(step) == numbers
