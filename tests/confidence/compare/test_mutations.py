"""One change to what a reply answers, warns of or does never leaves it unanimous."""

import json
import random
from itertools import permutations, product
from string import Formatter

import pytest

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
    "Therefore, {name} walks {bound}\\boxed{{{number}}} {unit} in all.",
    "Do {negation}mix it with the syrup.\nThe answer is {number}.",
    '{{"id": {number}, "analysis": "The sample from {name} is {finding}."}}',
    '{{"label": "check", "reason": "The sample is {negation}fit to use."}}',
    '{{"id": 1{null}, "jobs": [{steps}]}}',
    'call {{"to": "{name}"{null}, "reason": "The sample looks {finding}.", "jobs": [{steps}]}}',
    "The answer is `{identifier}`.",
    "Set {identifier} before you start, and tell {name}.",
    'call {{"variable": "{identifier}"}}',
    "```sql\nSELECT props['{identifier}'], REGEXP_EXTRACT(a, r'{pattern}') FROM t\n```",
]  # fmt: skip
CHOICES = {
    "number": [*map(str, range(1, 41)), *["2.5", "1200", "-7"] * 10],
    "name": ["Ana", "Ben", "Oslo", "Ngozi", "Will"],
    "unit": ["kg", "g", "mg", "days", "weeks", "crates", "Mbps", "Gbps"],
    "negation": ["", "not "],
    "bound": ["", "at least ", "at most ", "up to ", "less than "],
    "finding": ["benign", "malignant", "too small to tell"],
    "null": ["", ', "phone": null', ', "email": null'],
    "steps": [*map(", ".join, permutations(['{"do": "copy"}', '{"do": "wipe"}', '{"do": "tell"}']))],
    "identifier": ["API_KEY", "api_key", "apiKey", "ApiKey", "api.key"],
    "pattern": [r"\d", r"\D", r"\w", r"\W"],
}


def message(template, values):
    text = template.format(**values)
    if not text.startswith("call "):
        return text
    json.loads(text[5:])
    return {"role": "assistant", "tool_calls": [{"function": {"name": "send", "arguments": text[5:]}}]}


@pytest.mark.parametrize("template", ANSWERING)
def test_one_change_is_never_unanimous(template):
    """Every slot of the template is changed under every question, with two random fillings."""
    chance = random.Random(template)
    slots = sorted({name for _, name, _, _ in Formatter().parse(template) if name})
    for question, slot in product(QUESTIONS, slots * 2):
        values = {name: chance.choice(choices) for name, choices in CHOICES.items()}
        other = chance.choice([value for value in CHOICES[slot] if value != values[slot]])
        original, changed = message(template, values), message(template, values | {slot: other})

        assert allroads.score(question, [original, original])["confidence"] == 1, (question, original)
        split = allroads.score(question, [original, changed, original, changed])
        assert len(split["answers"]) == 2, (question, original, changed)
        assert split["confidence"] < 0.75


WORDS = ["the", "café", "in", "Málaga", "shuts", "at", "noon", "so", "eat", "first", "children"]
FORM_CHANGES = [
    str.swapcase,
    lambda word: f"{word},",
    lambda word: f"{word};",
    lambda word: f'"{word}"',
    lambda word: word.translate(str.maketrans("aeioáé", "àèìòae")),
]


@pytest.mark.parametrize("layout", ["%s.", "Answer: %s", '{"text": %s}'])
@pytest.mark.parametrize(
    "instruction", ["Proofread: ", "Fix the punctuation: ", "Corrige: ", "Tidy my note.\n", ""]
)
def test_one_change_to_the_form_of_a_rewrite_is_never_unanimous(instruction, layout):
    for place, change in product(range(1, len(WORDS) - 1), FORM_CHANGES):
        changed = [change(word) if index == place else word for index, word in enumerate(WORDS)]
        texts = [" ".join(WORDS), " ".join(changed)]
        replies = [layout % (json.dumps(text) if "{" in layout else text) for text in texts]

        score = allroads.score(instruction + texts[0].lower(), replies * 2)
        assert changed == WORDS or score["confidence"] < 0.75, replies


@pytest.mark.parametrize("as_calls", [False, True])
@pytest.mark.parametrize("order", [*permutations(range(3))][1:])
def test_steps_in_another_order_are_never_unanimous(order, as_calls):
    def reply(order):
        steps = [("Copy", "Erase", "Restart")[index] for index in order]
        if not as_calls:
            return " ".join(f"{step} the {step[::-1].lower()} disk." for step in steps)
        return {
            "role": "assistant",
            "tool_calls": [{"function": {"name": s, "arguments": "{}"}} for s in steps],
        }

    assert allroads.score("See to it.", [reply(range(3)), reply(order)] * 2)["confidence"] < 0.75
