"""Spellings of one answer group together, and different answers stay apart."""

from fractions import Fraction
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.confidence.reading import Reader

# Each row is one answer. The first spelling is the tidy one.
SPELLINGS = [
    ["18", "18.", "18.0", "18.00", "+18", "018", "**18**", "$18$", r"\(18\)", "(18)", '"18"', "`18`", "１８",
     "١٨",
     "१८", "eighteen", "Eighteen.", "十八", "dieciocho", "about 18", "≈ 18",
     "x = 18", r"\boxed{18}", r"\text{18}", r"\mathbf{18}", "36/2", "9 + 9 = 18", "18th"],
    ["1234567", "1,234,567", "1.234.567", "12,34,567", "1 234 567", "1\u2009234\u2009567",
     "1\u202f234\u202f567",
     "1'234'567", "1_234_567", r"1{,}234{,}567", r"1,\!234,\!567", r"1\,234\,567", "1.234567e6",
     "1.234567 million"],
    ["1234.5", "1,234.50", "1.234,5", "1 234,50", "1234,5"],
    ["-7", "−7", "–7", "- 7", "negative seven", "minus 7", "-7.0", "$-7$", "x = -7", "(-7)"],
    ["0.5", ".5", "0,5", "1/2", "2/4", "½", "1⁄2", r"\frac{1}{2}", r"\dfrac12", r"\tfrac{1}{2}",
     r"\\frac{1}{2}",
     "one half", "one-half", "a half", "half", "zero point five", "5e-1", "2^{-1}", "1 out of 2"],
    ["-0.75", "-3/4", r"-\frac{3}{4}", r"\frac{-3}{4}", r"\frac{3}{-4}", "minus three quarters"],
    ["2.5", "2 1/2", "2½", r"2\frac{1}{2}", "5/2", "two and a half", "2 and 1/2", "two point five"],
    ["1/3", "one third", r"\frac{2}{6}", r"0.\overline{3}"],
    ["121", "one hundred twenty-one", "one hundred and twenty one", "11^2", "11²", "11**2", "一百二十一"],
    ["2500000", "2.5 million", "two million five hundred thousand", "two and a half million", "2.5e6",
     "2.5E+06",
     "2.5 × 10^6", "2.5 x 10^6", r"2.5 \times 10^{6}", "2.5×10⁶", r"2.5\cdot10^6", "25 lakh", "250万",
     "2500k"],
    ["24", "two dozen", "2 dozen", "$4!$", r"\sqrt{576}"],
    ["1e-9", "0.000000001", "10^{-9}", "1 × 10⁻⁹"],
    ["0", "-0", "0.00", "zero"],
    ["$1200", "$1,200", r"\$1,200.00", r"$\$1200$", "1200 dollars", "USD 1200", "1200 USD", "US$1,200",
     "$1.2k",
     "1200$", "120000 cents"],
    ["$40/month", "$40 per month", "40 dollars per month", "$40"],
    ["-$5", "$-5", "−$5.00"],
    ["€3.5", "3,50 €", "EUR 3.50", "3.5 euros"],
    ["25%", "25 %", r"25\%", "25 percent", "twenty-five per cent", "25％", "25.0%"],
    ["5 km", "5km", "5 kilometres", "5 Kilometers", r"5\,\text{km}", r"5 \mathrm{~km}", "5000 m", "five km"],
    ["90 minutes", "1.5 hours", "1 hour 30 minutes", "1 hour and 30 minutes", "1½ hours", "90 min"],
    ["60 km/h", "60 kph", "60 kilometers per hour", "60 km/hr"],
    ["12 cm^2", "12 cm²", "12 square centimeters", r"12 \text{ cm}^2", "12 sq cm"],
    ["45°", r"45^\circ", r"45^{\circ}", "45 degrees"],
    ["20°C", "20 °C", "20℃", "20 degrees Celsius", r"20^\circ\text{C}"],
    ["2021-03-05", "03/05/2021", "3/5/2021", "March 5, 2021", "5 March 2021", "Mar. 5th, 2021",
     "5th of March, 2021",
     "Friday, March 5, 2021", "05.03.2021", "2021/3/5", "2021年3月5日", "5 de marzo de 2021", "5. März 2021"],
    ["2020-12-25", "25/12/2020", "12/25/2020", "12-25-2020"],
    ["July 4", "4 July", "july 4th"],
    ["15:30", "3:30 PM", "3:30pm", "3:30 p.m."],
    ["yes", "Yes.", "YES!", "**Yes**", "True", "true", "oui", "Sí", "是", "да"],
    ["no", "No.", "False", "nein", "нет", r"\text{No}"],
    ["Uncertain", "unknown", "Cannot be determined"],
    ["B", "(B)", "B)", "B.", "**B**", "[B]", "Option B", "choice (B)", r"\text{(B)}", r"\textbf{(B) }", "b",
     "(b)", "Ｂ"],
    ["A, C", "A and C", "C, A", "(A) and (C)"],
    ["Paris", "paris", "PARIS.", "**Paris**", '"Paris"', "“Paris”", r"\text{Paris}"],
    ["São Paulo", "Sao Paulo", "sao  paulo"],
    ["The Pacific Ocean", "Pacific Ocean", "pacific ocean."],
    ["Washington, D.C.", "Washington DC"],
    ["(1, 2)", "(1,2)", r"\left(1, 2\right)", "(1.0, 4/2)", "x = 1, y = 2", "y = 2 and x = 1"],
    ["2, 3", "3, 2", "2 and 3", "x = 2 or x = 3", r"\{2, 3\}", "{3, 2}"],
    ["2√3", r"2\sqrt{3}", r"2\sqrt3", "2*sqrt(3)", r"2 \cdot \sqrt{3}"],
    ["2π", r"2\pi", "2 pi", "2*pi"],
    ["x^2 + 1", "x^{2}+1", "x² + 1", "x**2 + 1", "$x^2+1$", "f(x) = x^2 + 1"],
    ["∞", r"\infty", "infinity", "Infinite", "infinitely many"],
    ["3:4", "3 : 4"],
    ["21", "21st", "twenty-first", "21 ✅"], ["$18.5", "18 dollars and 50 cents"], ["5.5 BRL", "R$ 5,50"],
    ["5 kg·m/s", "5.0 kg*m/s"],
    ["5 apples and 3 pears", "3 pears, 5 apples"],
]  # fmt: skip

APART = [
    ("18", "-18"), ("18", "180"), ("18", "1.8"), ("1e-9", "2e-9"), ("1e-30", "0"), ("0.0000001", "0.0000002"),
    ("0.333333", "1/3"), ("3.14159", "3.141593"), ("1.4142136", r"\sqrt{2}"),
    ("1000000", "1000001"), ("9007199254740993", "9007199254740992"),
    ("1" + "0" * 500, "1" + "0" * 499 + "1"),
    ("0.1", "0.10000000000000001"), ("1,234", "1.234"), ("2 1/2", "21/2"), ("2³", "23"), ("1½", "11/2"),
    ("5", "5 million"), ("5 million", "5 billion"), ("5 m", "5 km"), ("5 m", "5 m/s"), ("2√3 m", "2√3 cm"),
    ("5 cups", "5 tsp"), ("5 apples and 3 pears", "3 apples and 5 pears"), ("5 kg", "5 m"), ("5 m", "5 m^2"),
    ("5 mW", "5 MW"), ("5 hours", "5 minutes"), ("60 mph", "60 km/h"), ("20°C", "20°F"), ("$5", "€5"),
    ("$5", "5 cents"), ("$5", "5%"), ("$5 per day", "$5 per week"), ("0.5%", "0.5"), ("0.5%", "50%"),
    ("5 km north", "5 km south"), ("$5 profit", "$5 loss"), ("20% increase", "20% decrease"),
    ("44 BC", "44 AD"),
    ("5", "at least 5"), ("5", "not 5"), ("5", "5 or 6"), ("5", "5 or more"), ("2", "2x"), ("2", "2π"),
    ("3", "3i"),
    ("5", "$5!$"), ("10-12", "-2"), ("555-1234", "556-1235"), ("3:4", "3:5"), ("3 pm", "3 am"),
    ("1.2.3", "1.2.4"),
    ("1e999999999", "2e999999999"), ("9^9^9^9", "9^9^9^8"), ("10^{10^{10}}", "10^{10^{10}} + 1"),
    ("99999999!", "1"),
    ("1/0", "2/0"), ("2021-03-05", "2021-05-03"), ("March 5, 2021", "March 5, 2022"), ("yes", "no"),
    ("true", "not true"), ("no", "uncertain"), ("A", "B"), ("A", "A and B"), ("C", "C++"), ("C++", "C#"),
    ("Paris", "Paris, Texas"), ("Austria", "Australia"), ("Henry VII", "Henry VIII"), ("H2O", "H2O2"),
    ("Apollo 11", "Apollo 13"), ("B. F. Skinner", "B. B. King"), ("One Direction", "1"), ("E. coli", "E"),
    ("(1, 2)", "(2, 1)"), ("(1, 2)", "[1, 2]"), ("[0, 1)", "[0, 1]"), ("1, 2", "1, 2, 3"), ("1, 2", "12"),
    ("x = 1, y = 2", "x = 2, y = 1"), ("x + 1", "x - 1"), ("x + 1", "y + 1"), (r"\sqrt{2}", r"\sqrt{3}"),
    ("∞", "-∞"), ("O+", "O-"), ("A+", "A-"), ("2 red and 3 blue", "2 red and 4 blue"),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _none_needs_the_worker(monkeypatch):
    monkeypatch.setattr("allroads.confidence.answers.reader.WORKER", None)


def reader_of(question="Which is it?"):
    return Reader(question)


@pytest.mark.parametrize(("tidy", "other"), [(row[0], other) for row in SPELLINGS for other in row[1:]])
def test_spellings_are_the_same_answer(tidy, other):
    assert reader_of().same(tidy, other)
    assert reader_of().same(other, tidy)
    assert reader_of().same(reader_of().tidy(other), tidy)


@pytest.mark.parametrize("row", SPELLINGS, ids=lambda row: row[0])
def test_spellings_group_when_stated_in_replies(row):
    reader = reader_of()
    assert reader.agree(*(f"Some working.\nFinal answer: {spelling}" for spelling in row))


@pytest.mark.parametrize(("a", "b"), APART, ids=lambda answer: answer[:20])
def test_different_answers_stay_apart(a, b):
    reader = reader_of()
    assert not reader.same(a, b)
    assert not reader.same(b, a)
    assert not reader.agree(f"The answer is {a}", f"Answer: {b}")


@pytest.mark.parametrize(
    ("answer", "tidy"),
    [("1,200.50", "1200.5"), ("eighteen eggs", "18"), (r"\frac{2}{6}", "1/3"), ("5 kilometres", "5 km"),
     ("18 dollars", "$18"), ("(C) 12", "C"), ("March 5, 2021", "2021-03-05"), ("**Paris.**", "Paris"),
     ("6.02 × 10^23", "6.02e23"), ("2^{200}", "2^{200}"), ("", None), ("44 BC", "44 BC"),
     ("$5 loss", "$5 loss")],
)  # fmt: skip
def test_tidy(answer, tidy):
    assert reader_of().tidy(answer) == tidy


@pytest.mark.parametrize(
    ("answers", "groups"),
    [
        (["18", None, "$18", "17", "18 dollars"], [[0, 2, 4], [3]]),
        (["5", "5 m", "5 km", "5 km"], [[0, 2, 3], [1]]),
        (["10%", "0.1", "0.1", "10"], [[0, 1, 2], [3]]),
        (["2 hours", "120 minutes", "2", "2", "120"], [[0, 2, 3], [1], [4]]),
        (["5 north", "5", "5 south", "5 north"], [[0, 3], [1], [2]]),
        ([None, None], []),
    ],
)
def test_a_vague_answer_never_joins_two_different_ones(answers, groups):
    assert reader_of().group(answers) == groups


def test_the_question_settles_what_is_ambiguous():
    assert reader_of("What percent is left?").same("0.5%", "0.5")
    assert reader_of("We left on 25/04/2021. When did we land?").same("03/05/2021", "3 May 2021")
    assert not reader_of("Sort these numbers.").same("1, 2, 3", "3, 2, 1")


POOL = [
    "5",
    "5 m",
    "500 cm",
    "5 km",
    "5%",
    "0.05",
    "500",
    "$5",
    "5 m north",
    "5 m south",
    "five",
    "B",
    "1/20",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(POOL), max_size=8), st.randoms(use_true_random=False))
def test_groups_do_not_depend_on_order_or_mix_bare_numbers(answers, draw):
    def named(items):
        return sorted(sorted(items[index] for index in group) for group in reader_of().group(items))

    assert named(answers) == named(draw.sample(answers, len(answers)))
    for group in named(answers):
        assert all(a == b for a, b in combinations([x for x in group if x in ("5", "0.05", "500")], 2))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.fractions(), st.integers(-60, 60), st.integers(1, 80))
def test_numbers_are_exact(fraction, power, closeness):
    value = fraction * Fraction(10) ** power
    tidy = reader_of().tidy(str(value))
    assert Fraction(tidy) == value
    assert reader_of().tidy(tidy) == tidy
    assert not reader_of().same(tidy, str(value + Fraction(1, 10**closeness)))
