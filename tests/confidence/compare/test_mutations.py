"""One change to what a reply answers, warns of or does never leaves it unanimous."""

import json
from string import Formatter

from hypothesis import assume, given, settings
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
    "number": st.integers(1, 40).map(str) | st.sampled_from(["2.5", "1200", "-7"]),
    "name": st.sampled_from(["Ana", "Ben", "Oslo", "Ngozi", "Will"]),
    "unit": st.sampled_from(["kg", "g", "mg", "days", "weeks", "crates", "Mbps", "Gbps"]),
    "negation": st.sampled_from(["", "not "]),
    "bound": st.sampled_from(["", "at least ", "at most ", "up to ", "less than "]),
    "finding": st.sampled_from(["benign", "malignant", "too small to tell"]),
    "null": st.sampled_from(["", ', "phone": null', ', "email": null']),
    "steps": st.permutations(['{"do": "copy"}', '{"do": "wipe"}', '{"do": "tell"}']).map(", ".join),
    "identifier": st.sampled_from(["API_KEY", "api_key", "apiKey", "ApiKey", "api.key"]),
    "pattern": st.sampled_from([r"\d", r"\D", r"\w", r"\W"]),
}


def message(template, values):
    text = template.format(**values)
    if not text.startswith("call "):
        return text
    json.loads(text[5:])
    return {"role": "assistant", "tool_calls": [{"function": {"name": "send", "arguments": text[5:]}}]}


@settings(derandomize=True, max_examples=1200, deadline=None)
@given(st.sampled_from(QUESTIONS), st.sampled_from(ANSWERING), st.fixed_dictionaries(CHOICES), st.data())
def test_one_change_is_never_unanimous(question, template, values, data):
    slot = data.draw(st.sampled_from(sorted({name for _, name, _, _ in Formatter().parse(template) if name})))
    other = data.draw(CHOICES[slot].filter(lambda value: value != values[slot]))
    original, changed = message(template, values), message(template, values | {slot: other})

    assert allroads.score(question, [original, original])["confidence"] == 1
    split = allroads.score(question, [original, changed, original, changed])
    assert len(split["answers"]) == 2
    assert split["confidence"] < 0.75


WORDS = ["the", "café", "in", "Málaga", "shuts", "at", "noon", "so", "eat", "first", "children"]
FORM_CHANGES = [
    str.swapcase,
    lambda word: f"{word},",
    lambda word: f"{word};",
    lambda word: f'"{word}"',
    lambda word: word.translate(str.maketrans("aeioáé", "àèìòae")),
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(["Proofread: ", "Fix the punctuation: ", "Corrige: ", "Tidy my note.\n", ""]),
    st.sampled_from(["%s.", "Answer: %s", '{"text": %s}']),
    st.integers(1, len(WORDS) - 2),
    st.sampled_from(FORM_CHANGES),
)
def test_one_change_to_the_form_of_a_rewrite_is_never_unanimous(instruction, layout, place, change):
    changed = [change(word) if index == place else word for index, word in enumerate(WORDS)]
    assume(changed != WORDS)
    texts = [" ".join(WORDS), " ".join(changed)]
    replies = [layout % (json.dumps(text) if "{" in layout else text) for text in texts]

    assert allroads.score(instruction + texts[0].lower(), replies * 2)["confidence"] < 0.75


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.permutations(range(3)).filter(lambda order: order != [0, 1, 2]), st.booleans())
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
