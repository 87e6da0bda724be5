import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.scoring.stepwise.arithmetic import check_arithmetic


@pytest.mark.parametrize(
    "step",
    [
        "Adding up the legs, we have 20 + 8 + 20 = 58 legs.",
        "So he has a total of $1,200 + $96 = $1,396.",
        "The distance is 60 mph x 3 hours = 190 miles.",
        "It took (30 + 50)/2 = 45 minutes.",
        "She has 4 × 3 = <<4*3=13>>13 pens.",
        r"The area is $7 \times 8 = 54$.",
        "That is 2 hours (writing) + 3 hours (editing) = 6 hours.",
        "The chance is 0.20 * 0.60 = 0.012.",
    ],
)
def test_a_wrong_sum_is_caught(step):
    assert check_arithmetic(step) == (True, None)


@pytest.mark.parametrize(
    "step",
    [
        "We have 2 + 3 * 4 = 14.",
        "Each takes 10 / 3 = 3.33 minutes.",
        "She needs 10 / 3 = 4 boxes.",
        "The discount is 20% * 50 = 10.",
        "He pays 100% - 5% = 95 percent.",
        "That is 3 hours = 180 minutes.",
        "Half of 4 + 6 = 5.",
        "Take 20% of 30 + 20 = 26.",
        "So 2^3 + 1 = 9.",
        "With 2x + 3 + 4 = 15 and y = 1.",
        "He walks 40/60 = 2/3 miles.",
        "There are 7.5 / 1/2 = 15 toys.",
        "L = 343/4(131) = 0.65 m.",
        "We get 2 + 3 = 5 * 2 = 10.",
        "It costs 2 dozen + 3 = 27.",
        "The sum is 500000 + 500000 = 1 million.",
        "The charge of 4 atoms is -2 x 4 = -8.",
        "It is 1 / 0 = 5.",
        "It ends at 9:30 + 45 = 10:15.",
    ],
)
def test_a_right_or_doubtful_sum_passes(step):
    assert not check_arithmetic(step)[0]


@pytest.mark.parametrize(
    ("step", "root"),
    [
        ("We can write: x + (x + 10) + 2x = 90.", 20),
        ("So 3(n - 1) = n + 5", 4),
        ("Then x * x = 9.", None),
        ("Then x + y = 9.", None),
        ("Then x + 1 = x + 2.", None),
        ("Then 4 = x^2", None),
    ],
)
def test_a_linear_equation_is_solved(step, root):
    assert check_arithmetic(step) == (False, root and pytest.approx(root))


@given(st.integers(1, 9999), st.sampled_from("+-*"), st.integers(1, 9999))
def test_only_the_true_result_passes(a, operator, b):
    result = {"+": a + b, "-": a - b, "*": a * b}[operator]
    assert not check_arithmetic(f"We get {a} {operator} {b} = {result}.")[0]
    assert check_arithmetic(f"We get {a} {operator} {b} = {result + 1}.")[0]


@given(st.text("0123456789.,+-*/()%= xy$\0²٣", max_size=40))
def test_any_text_gets_a_verdict(text):
    assert isinstance(check_arithmetic(text)[0], bool)


def test_deep_brackets_and_huge_numbers_pass():
    assert check_arithmetic("(" * 490 + "1+1" + ")" * 490 + "=2") == (False, None)
    assert check_arithmetic(f"{'9' * 400} * x = 1") == (False, None)
