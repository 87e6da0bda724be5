import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allroads.confidence.text.wrapping import is_looping, json_fields, split_thinking


@pytest.mark.parametrize(
    ("reply", "thinking", "visible"),
    [
        (" plain, and 1 < 2 ", "", "plain, and 1 < 2"),
        ("<think>hm</think>\n18", "hm", "18"),
        ("hm</think>18", "hm", "18"),
        ("<think>hm, 18", "hm, 18", ""),
        ("18<think>or 19", "or 19", "18"),
        ("<THINKING>a</THINKING>b<think>c</think>d", "a\nc", "b\nd"),
        ("[THINK]hm[/THINK]18", "hm", "18"),
        ("<|begin_of_thought|>hm<|end_of_thought|>18", "hm", "18"),
        (
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>18<|return|>",
            "hm",
            "18",
        ),
        ("Models write `<think>` first.", "", "Models write `<think>` first."),
        ("18</s></s>junk", "", "18"),
        ("18<|im_end|>\n<|im_start|>user", "", "18"),
    ],
)
def test_split_thinking(reply, thinking, visible):
    assert split_thinking(reply) == (thinking, visible)


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        ("no fields", {}),
        ('{"reasoning": "a\\nb", "answer": 18}', {"reasoning": "a\nb", "answer": "18"}),
        ('```json\n{"Final_Answer": "B"}\n```', {"answer": "B"}),
        ("{'answer': 'it', 'explanation': 'why'}", {"answer": "it", "reasoning": "why"}),
        ('{"reasoning": "he said "hi" twice", "answer": "2"}',
         {"reasoning": 'he said "hi" twice', "answer": "2"}),
        (r'{"answer": "\frac{1}{2} \times 3"}', {"answer": r"\frac{1}{2} \times 3"}),
        ('{"reasoning": "cut off in the', {"reasoning": "cut off in the"}),
        ('{"steps": ["add them", "halve it"], "answer": 1,200}',
         {"reasoning": "add them\nhalve it", "answer": "1,200"}),
        ('{"answer": "1"} {"answer": "2"}', {"answer": "2"}),
        ('{"answer": true, "confidence": 0.9}', {"answer": "true"}),
        ('{"answer": ["A", "C"]}', {"answer": "A, C"}),
        ('{"answer": [1, 2]}', {"answer": "[1, 2]"}),
        ('{"answer": {"value": 18, "unit": "kg"}}', {"answer": '{"unit": "kg", "value": 18}'}),
        ('{"answer": null}', {}),
        (r'{"answer": "\u00e9\ud800"}', {"answer": "é\ufffd"}),
        (r'{"answer": "\u00e9\ud83d\ude00"}', {"answer": "é😀"}),
        (r'{"answer": {"a": "\udc00"}, "steps": ["\ud83d"]}',
         {"answer": '{"a": "\ufffd"}', "reasoning": "\ufffd"}),
    ],
)  # fmt: skip
def test_json_fields(reply, fields):
    assert json_fields(reply) == fields


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text('ab 1é"{},:\\\n', min_size=1).filter(str.strip), st.sampled_from([None, 2]))
def test_valid_json_is_read_as_json_does(reasoning, indent):
    reply = json.dumps({"reasoning": reasoning, "answer": "7"}, indent=indent)
    assert json_fields(reply) == {"reasoning": reasoning.strip(), "answer": "7"}


@pytest.mark.parametrize(
    ("reply", "looping"),
    [
        ("The answer is 18.", False),
        ("Let me check that again. " * 30, True),
        ("Start. " + "ha" * 200, True),
        (
            "".join(
                f"Step {n}: count the numbers that are prime to 28, of which there are eight.\n"
                for n in range(40)
            ),
            True,
        ),
        ("".join(f"{n} squared is {n * n}, and cubed {n**3}.\n" for n in range(60)), False),
        ("Again. " * 100 + "But now for something new, which ends the reply with the answer 18.", False),
    ],
    ids=range(6),
)
def test_is_looping(reply, looping):
    assert is_looping(reply) is looping


@pytest.mark.parametrize(
    "written",
    [
        r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}",
        r"\\begin{pmatrix} 1 \\ 2 \\end{pmatrix}",
        r"\\begin{pmatrix} 1 \\\\ 2 \\end{pmatrix}",
    ],
)
def test_a_matrix_keeps_its_rows_however_it_is_escaped(written):
    assert json_fields(f'{{"answer": "{written}"}}') == {"answer": r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}"}
