"""Changing one number, name, unit or negation in what a reply answers never leaves it unanimous."""

import json
from string import Formatter

from hypothesis import given, settings
from hypothesis import strategies as st

import allroads

QUESTIONS = [
    "How much does Ana get?",
    "Ben has 12 kg and Ana has 30 g. How much should be sent to Oslo?",
    "Is it allowed?",
    "Who gets it, Ana or Ben?",
    "Summarise the note.",
    "Continue",
]
ANSWERING = [
    "The answer is {number} {unit}.",
    "3 * 4 = 12, so we go on.\n**Final answer:** {name} does {negation}get {number} {unit}",
    "Yes, {name} may {negation}take {number} {unit} a day [1].",
    "No. {name} will {negation}get {number} {unit}.",
    "{name} gets {number} {unit}. It is {negation}taxed, and 12 others wait.",
    "Thanks for asking! We checked the stock.\n\n- {name}: {number} {unit}\n- It is {negation}ready",
    "So {name} has $\\boxed{{{number}}}$ {unit}.",
    "{name} bekommt {negation}{number} {unit}.",
    "Owner: {name}\nAmount: {number} {unit}\nState: {negation}paid",
    "<to>{name}</to><amount>{number} {unit}</amount><note>It is {negation}due yet.</note>",
    "[[ ## reasoning ## ]]\nI read it.\n\n[[ ## answer ## ]]\n{name} is {negation}owed {number} {unit}",
    '{{"who": "{name}", "amount": {number}, "unit": "{unit}", "summary": "It is {negation}paid."}}',
    '{{"reasoning": "I read it.", "answer": "{name} can {negation}have {number} {unit}"}}',
    "SELECT {unit} FROM stock WHERE owner = '{name}' AND {negation}size > {number} LIMIT 1",
    "```python\ndef due(row):\n    return {negation}row.{unit} > {number} and row.owner == '{name}'\n```",
    "```go\nfunc due() {{ send(\"{name}\", {number}, Unit.{unit}) }}\n```",
    'call {{"to": "{name}", "amount": {number}, "text": "Do {negation}send it in {unit}."}}',
]  # fmt: skip
CHOICES = {
    "number": st.integers(1, 40).map(str) | st.sampled_from(["2.5", "1200", "-7"]),
    "name": st.sampled_from(["Ana", "Ben", "Oslo", "Ngozi", "Will"]),
    "unit": st.sampled_from(["kg", "g", "mg", "days", "weeks", "crates", "Mbps", "Gbps"]),
    "negation": st.sampled_from(["", "not "]),
}


def message(template, values):
    text = template.format(**values)
    if not text.startswith("call "):
        return text
    json.loads(text[5:])
    return {"role": "assistant", "tool_calls": [{"function": {"name": "send", "arguments": text[5:]}}]}


@settings(derandomize=True, max_examples=800, deadline=None)
@given(st.sampled_from(QUESTIONS), st.sampled_from(ANSWERING), st.fixed_dictionaries(CHOICES), st.data())
def test_one_change_is_never_unanimous(question, template, values, data):
    slot = data.draw(st.sampled_from(sorted({name for _, name, _, _ in Formatter().parse(template) if name})))
    other = data.draw(CHOICES[slot].filter(lambda value: value != values[slot]))
    original, changed = message(template, values), message(template, values | {slot: other})

    assert allroads.score(question, [original, original])["confidence"] == 1
    split = allroads.score(question, [original, changed, original, changed])
    assert len(split["answers"]) == 2
    assert split["confidence"] < 0.75
