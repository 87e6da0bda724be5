import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.text.steps import MAX_CHARS, MAX_STEPS, split_steps

FIRST, SECOND = "She has 16 - 7 = 9 eggs.", "They sell for 9 * 2 = 18."
BOTH = f"{FIRST} {SECOND}"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "reply",
    [
        f"1. {FIRST}\n2. {SECOND}\nFinal answer: 18",
        f"1) {FIRST}\n\n2) {SECOND}\n\n**Answer:** 18",
        f"Here is how to solve it:\n\n(1) {FIRST}\n(2) {SECOND}\n#### 18",
        f"Step 1: {FIRST}\nStep 2: {SECOND}\nTherefore, the answer is 18.",
        f"**Step 1:** {FIRST}\n\n**Step 2**: {SECOND}\n\n\\[\n\\boxed{{18}}\n\\]",
        f"## Solution\n### Step 1\n{FIRST}\n\n### Step 2\n\n{SECOND}\n\n---\n## Answer\n$\\boxed{{18}}$",
        f"Step 1: {FIRST} Step 2: {SECOND}",
        f"Do this: 1. {FIRST} 2. {SECOND}",
        f"Paso 1: {FIRST}\nPaso 2: {SECOND}",
        f"- {FIRST}\n- {SECOND}",
        f"Working:\n* {FIRST}\n• {SECOND}",
        f"Let's think step by step. {BOTH} The answer is 18.",
        f'Thought:\n  {FIRST}\n  {SECOND}\nAction: Answer("B")',
        json.dumps({"reasoning": BOTH, "answer": "18"}),
        "```json\n" + json.dumps({"steps": [FIRST, SECOND], "answer": 18}, indent=2) + "\n```</s></s>",
        f'{BOTH}\n```json\n{{"answer": 18}}\n```',
        f"<think>{BOTH}</think>The answer is 18.",
        f"{BOTH}</think>\nAnswer: 18",
        f"<think>\n{BOTH}",
        f"<think>Hmm. Eggs. Let me see.</think>{BOTH}",
    ],
)
def test_every_shape_of_reply_gives_the_same_steps(reply, newline):
    assert split_steps(reply.replace("\n", newline)) == (FIRST, SECOND)


def test_a_reasoning_field_supplies_the_steps_that_a_reply_lacks():
    assert split_steps("Final answer: 18", reasoning=BOTH) == (FIRST, SECOND)
    assert split_steps(BOTH, reasoning="Hmm. Eggs. Let me see.") == (FIRST, SECOND)


def test_an_item_keeps_its_sentences_formulas_and_sub_items():
    reply = (
        "1. **Find the area:**\n   It is a square. So:\n   \\[\n   A = 4^2\n   = 16\n   \\]\n"
        "   - in metres\n\n2. Halve it.\n$$\nA / 2 = 8\n$$\n\nTherefore 8 remain."
    )
    assert split_steps(reply) == (
        "Find the area: It is a square. So: \\[ A = 4^2 = 16 \\] in metres",
        "Halve it. $$ A / 2 = 8 $$",
        "Therefore 8 remain.",
    )


def test_a_formula_joins_the_sentence_that_introduces_it():
    reply = "We expand:\n\n\\begin{align*}\nx &= 2 \\\\\ny &= 3\n\\end{align*}\n\nThen we add them."
    assert split_steps(reply) == (
        "We expand: \\begin{align*} x &= 2 \\\\ y &= 3 \\end{align*}",
        "Then we add them.",
    )


@pytest.mark.parametrize(
    "sentence",
    [
        "It costs $2.50, i.e. 250 cents.",
        "Mr. Smith and Dr. Jones live in the U.S. Virgin Islands.",
        "There are 5! = 120 orders.",
        "We get \\(x = 2. Y\\) from it.",
        "3.5 is half of 7.",
        "-5 is the root.",
        "The answer is 16 - 7 = 9.",
        "The answer is B because iron rusts.",
    ],
)
def test_one_sentence_stays_one_step(sentence):
    assert split_steps(sentence) == (sentence,)


def test_a_number_that_ends_a_sentence_is_not_an_item():
    assert split_steps("The ratio is: 2. Then we stop.") == ("The ratio is: 2.", "Then we stop.")


def test_sentences_without_spaces():
    assert split_steps("她有9个鸡蛋。每个卖2元。") == ("她有9个鸡蛋。", "每个卖2元。")


def test_an_overlong_reply_keeps_its_start_and_end_within_the_limits():
    steps = split_steps(" ".join(f"Now we have {number}." for number in range(200_000)))
    assert len(steps) <= MAX_STEPS
    assert sum(map(len, steps)) <= MAX_CHARS
    assert steps[0].startswith("Now we have 0.")
    assert steps[-1].endswith("Now we have 199999.")


_PIECES = [
    "1. ",
    "2. ",
    "Step 1:",
    "\n",
    "\n\n",
    "  ",
    "- ",
    "\\[",
    "\\]",
    "$$",
    "```",
    "**",
    "# ",
    ". ",
    ":",
]
_PIECES += [
    "<think>",
    "</think>",
    '{"answer": ',
    '"reasoning": "',
    "Word",
    "Thought:",
    "。",
    "\ud800",
    "\\begin{a}",
]


@given(st.lists(st.sampled_from(_PIECES), max_size=20).map("".join))
def test_no_step_is_blank(reply):
    assert all(step and step == step.strip() for step in split_steps(reply))
