"""What the comparison may overlook, and when it may not. The pairs are model-written and model-labelled."""

import json

import pytest

from tests.confidence.reading import Reader
from tests.support import tool_call

SPAM = "Is this mail spam? Reply in JSON with label and reason."


def as_json(**fields):
    return json.dumps(fields)


def sql(query, fence="sql"):
    return f"```{fence}\n{query}\n```"


def check(request, a, b, *, agree):
    reader = Reader(request)
    assert reader.kind(a)
    assert reader.kind(b)
    assert reader.agree(a, b) == agree
    assert Reader(request).agree(b, a) == agree


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        (
            "Look at part 4.",
            as_json(part_id=4, analysis="The weld is sound."),
            as_json(part_id=4, analysis="A crack runs through it."),
        ),
        (
            "Look at part 4.",
            as_json(id=4, reasoning="The weld is sound."),
            as_json(id=4, reasoning="A crack runs through it."),
        ),
        (
            "Log the return.",
            as_json(item="lamp", reason="It came in pieces."),
            as_json(item="lamp", reason="She ordered two by mistake."),
        ),
        (
            "Rate the loan, and explain why.",
            as_json(score=2, explanation="The income is too low."),
            as_json(score=2, explanation="Two earlier loans went unpaid."),
        ),
        (
            SPAM,
            as_json(label="spam", reason="The link is safe."),
            as_json(label="spam", reason="The link is dangerous."),
        ),
        (
            "Label each.",
            as_json(rows=[{"label": "a", "reasoning": "The mole is benign."}]),
            as_json(rows=[{"label": "a", "reasoning": "The mole is malignant."}]),
        ),
        ("Give the interval.", as_json(low=1, confidence=95), as_json(low=1, confidence=80)),
        (
            "Summarise the call.",
            as_json(id=1, summary="The caller wants a refund."),
            as_json(id=1, summary="The caller wants a refund and plans legal action."),
        ),
        (
            "How many drops a day?",
            "Never give them to children.\nThe answer is 3.",
            "They are safe for children.\nThe answer is 3.",
        ),
        (
            "How many drops a day?",
            "Take them with food.\nAnswer: 3",
            "Take them on an empty stomach.\nAnswer: 3",
        ),
        (
            "When does it open?",
            "The pool is closed on Sundays.\nAnswer: 9 am",
            "The pool is open on Sundays.\nAnswer: 9 am",
        ),
        (
            "A pen costs $2. How much are 3?",
            "Tax is included.\n3 * 2 = 6\nAnswer: 6",
            "Tax is not included.\n3 * 2 = 6\nAnswer: 6",
        ),
        (
            "Which?\nA) Rest\nB) Run",
            "Do not use ice.\nAnswer: A",
            "You should use ice twice a day.\nAnswer: A",
        ),
        ("Can I use the coupon?", "No, because it is expired.", "No, because it is counterfeit."),
        (
            "Use Thought: and Label:",
            "Thought: The file is infected.\nLabel: keep",
            "Thought: The file is not infected.\nLabel: keep",
        ),
        (
            "Write it.",
            sql("DROP TABLE t") + "\nYou can undo this later.",
            sql("DROP TABLE t") + "\nThere is no way to undo it.",
        ),
        ("When is it due? Cite the source.", "Rent is due on Monday [1].", "Rent is due on Monday [4]."),
    ],
)
def test_what_was_asked_for_counts_and_working_may_not_contradict(question, a, b):
    check(question, a, b, agree=False)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        (
            SPAM,
            as_json(label="spam", reason="It asks for money."),
            as_json(label="spam", reason="Nobody knows the sender."),
        ),
        ("Extract the city.", as_json(reasoning="It is named twice.", city="Oslo"), as_json(city="Oslo")),
        (
            "Name the capital of Peru. Think step by step.",
            "It lies on the coast.\nAnswer: Lima",
            "Cusco was the old one.\nAnswer: Lima",
        ),
        (
            "Write it.",
            sql("SELECT 1") + "\nThis returns one row.",
            sql("SELECT 1") + "\nThis yields one row.",
        ),
        ("When is it due?", "Rent is due on Monday [1].", "Rent is due on Monday [4]."),
    ],
)
def test_working_may_be_told_in_other_words(question, a, b):
    check(question, a, b, agree=True)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        ("What now?", "Back up the disk, then wipe the laptop.", "Wipe the laptop, then back up the disk."),
        ("What now?", "Stop the service. Copy the files.", "Copy the files. Stop the service."),
        (
            "Rank the metals by weight.",
            "Gold, lead and iron, as you see.",
            "Iron, gold and lead, as you see.",
        ),
        (
            "Plan it.",
            as_json(jobs=[{"do": "copy"}, {"do": "wipe"}]),
            as_json(jobs=[{"do": "wipe"}, {"do": "copy"}]),
        ),
        ("List them from oldest to youngest.", as_json(names=["Ana", "Ben"]), as_json(names=["Ben", "Ana"])),
        (
            "Go.",
            "<copy><path>a</path></copy><wipe><path>a</path></wipe>",
            "<wipe><path>a</path></wipe><copy><path>a</path></copy>",
        ),
        ("Sort the keys.", as_json(a=1, b=2), as_json(b=2, a=1)),
        ("Find the quotient and the remainder of 17 by 5.", "3, 2", "2, 3"),
        ("Write the patch.", as_json(name="Ana", phone=None), as_json(name="Ana")),
        ("Use Name: and Allergies:", "Name: Ana\nAllergies: []", "Name: Ana"),
        (
            "Write SQL for the name, followed by the pay.",
            sql("SELECT name, pay FROM e"),
            sql("SELECT pay, name FROM e"),
        ),
        (
            "Write SQL for the sum, and call it total.",
            sql("SELECT SUM(a) AS total FROM e"),
            sql("SELECT SUM(a) AS s FROM e"),
        ),
    ],
)
def test_order_and_nulls_count(question, a, b):
    check(question, a, b, agree=False)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        (
            "Tell me about it.",
            "The shop is small. The bread is good.",
            "The bread is good. The shop is small.",
        ),
        ("Solve x^2 = 4.", "2, -2", "-2, 2"),
        (
            "Write SQL for what everybody earns.",
            sql("SELECT name, pay FROM e"),
            sql("SELECT pay, name FROM e"),
        ),
    ],
)
def test_order_does_not_count_where_it_cannot_matter(question, a, b):
    check(question, a, b, agree=True)


def tool(name, description="", /, **properties):
    function = {"name": name, "description": description, "parameters": {"properties": properties}}
    return {"type": "function", "function": function}


TEXT, MAYBE = {"type": "string"}, {"type": ["string", "null"]}
WITH_TOOLS = {
    "messages": [{"role": "user", "content": "See to it."}],
    "tools": [
        tool("get_weather", city=TEXT, unit=TEXT),
        tool("forecast_rain", city=TEXT),
        tool("tickets", "Lists the open tickets.", owner=MAYBE, team=MAYBE | {"default": None}),
        tool("shell", "Runs a command.", line=TEXT),
        tool("get_job", "Takes the next job, and removes it from the queue.", queue=TEXT),
        tool("notify", to=TEXT, reason=TEXT, title=TEXT),
        tool("update_user", name=TEXT, phone=MAYBE | {"default": None}),
    ],
}


def call(name, /, **arguments):
    return tool_call(name, json.dumps(arguments))


OSLO, RAIN = call("get_weather", city="Oslo"), call("forecast_rain", city="Rome")
COPY, WIPE, JOB = call("shell", line="copy"), call("shell", line="wipe"), call("get_job", queue="a")


@pytest.mark.parametrize(
    ("a", "b", "agree"),
    [
        ([OSLO, RAIN], [RAIN, OSLO], True),
        ([OSLO], [call("get_weather", city="oslo")], True),
        ([call("tickets")], [call("tickets", team=None)], False),
        ([COPY, WIPE], [WIPE, COPY], False),
        ([OSLO, WIPE], [WIPE, OSLO], False),
        ([OSLO, JOB], [JOB, OSLO], False),
        ([call("tickets")], [call("tickets", owner=None)], False),
        ([call("update_user", name="Ana")], [call("update_user", name="Ana", phone=None)], False),
        ([call("update_user", name="Anna")], [call("update_user", name="anna")], False),
        (
            [call("notify", to="a", reason="The rent is late.")],
            [call("notify", to="a", reason="You are evicted now.")],
            False,
        ),
        (
            [call("notify", to="a", title="The rent is late.")],
            [call("notify", to="a", title="The rent is late, idiot.")],
            False,
        ),
    ],
)
def test_a_tool_call_is_strict_unless_the_tool_only_reads(a, b, agree):
    check(WITH_TOOLS, a, b, agree=agree)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        ("Add commas: we ate kids and left", "We ate, kids, and left.", "We ate kids, and left."),
        ("we ate kids and left", "We ate, kids, and left.", "We ate kids, and left."),
        ("He go to a shop every day", "He goes to a shop every day.", "He go to a shop every day."),
        ("Put it in title case: war and peace", "War and Peace", "War And Peace"),
        ("Restore the accents: Sao Paulo", "São Paulo", "Sao Paulo"),
        ("Which word is it?", "año", "ano"),
        ("Punctuate: you are here", "You are here?", "You are here."),
        ("Fix the typos.", as_json(text="its paris"), as_json(text="Its Paris")),
        ("Which one is read?", "DB_HOST", "db_host"),
        ("Which one is read?", "Set DB_HOST to the address.", "Set db_host to the address."),
        ("Which one is called?", "The answer is `getUser`.", "The answer is `getuser`."),
        ("Which one is called?", "__init__", "init"),
        ("Which one is read?", as_json(source="Notes.txt"), as_json(source="notes.txt")),
        ("Which environment variable is it?", "PATH", "path"),
        ("What percent is left?", "Answer: 0.4", "Answer: 40%"),
        ("Write 0.4 with a percent sign.", "Answer: 40", "Answer: 40%"),
        ("Give it as a fraction in lowest terms.", "Answer: 3/4", "Answer: 6/8"),
        ("Give the date as DD/MM/YYYY.", "03/05/2021", "3 May 2021"),
        ("How many metres is the track?", "5 km", "5000 m"),
        (
            "Rename the variable to total.",
            "```python\ndef f():\n    total = 1\n    return total\n```",
            "```python\ndef f():\n    x = 1\n    return x\n```",
        ),
    ],
)
def test_form_counts_where_the_request_is_about_it(question, a, b):
    check(question, a, b, agree=False)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        (
            "Add commas: we ate kids and left",
            "We ate, kids, and left.",
            "Here is the sentence:\n\n**We ate, kids, and left.**",
        ),
        ("Which is Brazil's largest city?", "São Paulo", "Sao Paulo."),
        ("Which one is read?", "DB_HOST", "`DB_HOST`"),
        ("What percent is left?", "Answer: 40", "Answer: 40%"),
        ("Give it as a fraction in lowest terms.", "Answer: 3/4", r"So it is $\boxed{\dfrac{3}{4}}$."),
    ],
)
def test_the_wrapping_of_an_exact_answer_does_not_count(question, a, b):
    check(question, a, b, agree=True)


@pytest.mark.parametrize(
    ("question", "fence", "a", "b", "agree"),
    [
        ("Write a query.", "sql", "SELECT m['a'] FROM t", "SELECT m['b'] FROM t", False),
        ("Write a query.", "sql", "SELECT xs[1] FROM t", "SELECT xs[2] FROM t", False),
        ("Write a Hive query.", "sql", "SELECT m['a'] FROM t", "SELECT m['A'] FROM t", False),
        (
            "Write a query.",
            "bigquery",
            r"SELECT REGEXP_CONTAINS(a, r'\w') FROM t",
            r"SELECT REGEXP_CONTAINS(a, r'\W') FROM t",
            False,
        ),
        ("Write a query.", "postgres", r"SELECT a ~ E'\\s' FROM t", r"SELECT a ~ E'\\S' FROM t", False),
        ("Write a query.", "postgres", "SELECT $$Ab$$", "SELECT $$ab$$", False),
        ("Write a query.", "tsql", "SELECT N'Ab'", "SELECT N'ab'", False),
        ("Write a query.", "postgres", 'SELECT "Name" FROM t', "SELECT name FROM t", False),
        (
            "Write a query.",
            "sqlite",
            'SELECT strftime("%d", a) FROM t',
            'SELECT strftime("%D", a) FROM t',
            False,
        ),
        (
            "Write a query.",
            "sql",
            "SELECT a FROM t ORDER BY a",
            "SELECT a FROM t ORDER BY a NULLS FIRST",
            False,
        ),
        ("Write a query.", "sql", "SELECT a FROM t WHERE b = 'x'", 'SELECT a FROM t WHERE b = "x"', False),
        ("Write a query.", "sql", "SELECT a || b FROM t", "SELECT a OR b FROM t", False),
        (
            "Write a query.",
            "sqlite",
            "SELECT a FROM t ORDER BY a",
            "SELECT a FROM t ORDER BY a NULLS FIRST",
            True,
        ),
        (
            "Write SQLite.",
            "sql",
            "SELECT name FROM t WHERE b = 'x'",
            'SELECT "Name" FROM "T" WHERE "B" = "x"',
            True,
        ),
        ("Write a query.", "sql", "SELECT m['a'] FROM t", "select m['a'] from T", True),
    ],
)
def test_queries_agree_only_in_every_dialect_that_they_may_run_in(question, fence, a, b, agree):
    check(question, sql(a, fence), sql(b, fence), agree=agree)


WALK = "Kim walks 4 miles on each of 3 days. How many miles does she walk a week?"


@pytest.mark.parametrize(
    "ending",
    [
        r"So, Kim walks a total of \boxed{12} miles per week.",
        r"Therefore, Kim manages to cover $\boxed{12}$ miles on her outings.",
        r"Thus she needs to walk \(\boxed{12}\) miles every week to keep it up.",
        r"After adding the 3 days, we find that the distance is **\boxed{12}** miles.",
        r"The weekly distance comes to \[ 4 \times 3 = \boxed{12} \text{ miles} \]",
        "Therefore, Kim covers **12** miles on her outings.",
        "Final answer: Kim covers 12 miles on her outings.",
    ],
)
@pytest.mark.parametrize(
    "other",
    ["#### 12", "The answer is 12 miles.", "So she walks 12 miles.", r"Kim gets \boxed{12} miles done."],
)
def test_a_marked_answer_stands_in_any_sentence(ending, other):
    check(WALK, f"4 * 3 = 12.\n{ending}", f"3 * 4 = 12.\n{other}", agree=True)


@pytest.mark.parametrize(
    "ending",
    [
        r"So Kim walks at least \boxed{12} miles.",
        r"So Kim walks more than \boxed{12} miles.",
        r"So Kim walks up to \boxed{12} miles.",
        r"So Kim does not walk \boxed{12} miles.",
        r"So Kim walks \boxed{12} miles if the weather holds.",
        r"So Kim walks \boxed{12} miles, but only in summer.",
        r"So Kim may walk \boxed{12} miles.",
        r"So Kim walks \boxed{12} thousand miles.",
        r"So Kim walks \boxed{12} km.",
        r"So Kim walks \boxed{12} miles per month.",
        r"So Kim walks \boxed{12} miles per day.",
        r"So Kim walks \boxed{12} miles less.",
        r"So Kim walks \boxed{12} or 16 miles.",
        r"So Kim walks \boxed{12}\% of it.",
        r"So Kim walks \boxed{12} miles. Her doctor forbids it.",
    ],
)
def test_a_marked_answer_that_is_qualified_does_not(ending):
    check(WALK, f"4 * 3 = 12.\n{ending}", "3 * 4 = 12.\nThe answer is 12.", agree=False)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (r"Ana has \boxed{5} left.", r"Ben has \boxed{5} left."),
        (r"So it is a profit of \boxed{5}.", r"So it is a loss of \boxed{5}."),
        (r"So she has \boxed{5} pears.", r"So she has \boxed{5} plums."),
        (r"So she pays €\boxed{5}.", r"So she pays £\boxed{5}."),
        (r"So she sells \boxed{5} in the morning.", r"So she sells \boxed{5} in the evening."),
    ],
)
def test_one_marked_value_for_two_things_is_two_answers(a, b):
    check(
        "Ana and Ben trade 8 pears and 3 plums, at a profit or a loss. How many are left?", a, b, agree=False
    )
