"""Whatever a model writes, reading it raises nothing and gives an answer that reads back as itself."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allroads.confidence.answers import AnswerReader, WouldBlock, values
from allroads.confidence.replies import is_looping

PIECES = [
    *" \n*_`$\\{}()[]<>\"',.:=+-/^!?%019axeiAB是½²İſ١\ud800\x00", "The answer is ", "Answer: ", "\\boxed{",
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
    reader = AnswerReader(question, patient=False)
    answers = [reader.find(a), reader.find(f"Answer: {a}"), reader.tidy(b)]
    for answer in filter(None, answers):
        assert answer.encode().strip()
        assert reader.same(answer, answer)
    with suppress(WouldBlock):
        assert reader.same(a, b) == reader.same(b, a)
        grouped = sorted(index for group in reader.group(answers) for index in group)
        assert grouped == [index for index, answer in enumerate(answers) if answer is not None]


@pytest.mark.parametrize(
    "unit",
    ["9", "(", "{", " ", "\n", "1,", "9^", "\\boxed{", "The answer is ", '"answer": [', "1 million ", "x = "],
)
def test_a_long_run_of_anything_leaves_the_last_answer_readable(unit):
    run = unit * (200_000 // len(unit))
    assert AnswerReader(run).find(f"{run}\n\nFinal answer: 18") == "18"
    assert AnswerReader("How many is 2 + 2?").find(run) != "18"
    assert "18" in values(f"{run} 18")
    assert is_looping(run) == bool(unit.strip())
