"""Whatever a model writes, reading it raises nothing. A well-formed answer reads back as itself."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.wrapping import is_looping
from tests.confidence.reading import Reader

PIECES = [
    *" \n*_`$\\{}()[]<>\"',.:=+-/^!?%019axeiAB是½²İſ١\ufffd\x00", "The answer is ", "Answer: ", "\\boxed{",
    "```",
    "\\frac{", "\\sqrt", "\\text{", "</think>", '"answer": ', " or ", "one ", "half", " million",
    "Sorry, it's ",
    "So ", " is ", " km", " per ", "1e999", "x = ", "May ", "12/", " pm", "π", "∞", "ln", "\nQ: ",
    "\\overline{3}",
]  # fmt: skip
QUESTIONS = ["How many is 2 + 2?", "Which?\nA) 1\nB) x", "Is it a or b?", "What is the name of it?", ""]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.sampled_from(QUESTIONS) | texts, texts, texts)
def test_any_text_is_read_safely(question, a, b):
    reader = Reader(question)
    answers = [reader.find(a), reader.find(f"Answer: {a}"), reader.tidy(b)]
    assert all(answer.encode().strip() for answer in filter(None, answers))
    assert reader.same(a, b) == reader.same(b, a)
    grouped = sorted(index for group in reader.group(answers) for index in group)
    assert grouped == [index for index, answer in enumerate(answers) if answer is not None]


ANSWERS = [
    "1,250.50", "-0.5", "$18", "45%", "3 1/2", "two million", "1e-7", "60 km per hour", "90°", "\\frac{3}{4}",
    "2\\sqrt{3}", "x² + 1", "x = 5", "0.\\overline{3}", "(1, 2]", "\\{1, 2\\}", "1, 2 and 3", "May 12, 2024",
    "3:30 pm", "B", "(A)", "Yes", "New York", "是",
]  # fmt: skip


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_reads_back_as_itself(answer):
    """To a reader that has not seen it, as when a client sends the served answer back as feedback."""
    for question, form in product(QUESTIONS, ["Answer: %s", "The answer is **%s**.", "So $\\boxed{%s}$"]):
        shown = Reader(question).find(form % answer)
        assert shown
        assert Reader(question).tidy(shown) == shown
        assert Reader(question).same(shown, answer)


@pytest.mark.parametrize(
    "unit",
    ["9", "(", "{", " ", "\n", "1,", "9^", "\\boxed{", "The answer is ", '"answer": [', "1 million ", "x = "],
)
def test_a_long_run_of_anything_leaves_the_last_answer_readable(unit):
    run = unit * (200_000 // len(unit))
    assert Reader(run).find(f"{run}\n\nFinal answer: 18") == "18"
    assert Reader("How many is 2 + 2?").find(run) != "18"
    assert "18" in numbers_in(f"{run} 18")
    assert is_looping(run) == bool(unit.strip())
