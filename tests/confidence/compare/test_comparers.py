"""Each kind of reply: what leaves it the same, what does not, and what has no answer."""

import json

import pytest

from allroads.confidence.compare import schemas
from allroads.confidence.samples import Kind, Sample
from tests.confidence.reading import Reader
from tests.support import tool_call


def chat(*turns, system=None, **fields):
    roles = ["user", "assistant"] * len(turns)
    messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
    return {"messages": [*([{"role": "system", "content": system}] if system else []), *messages], **fields}


def fenced(language, code):
    return f"```{language}\n{code}\n```"


def each_with_the_first(rows):
    return [(row[0], other) for row in rows for other in row[1:]]


SUM = "Ana has 25 apples and gives Ben 7. How many apples are left?"


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        (SUM, "18", "25 - 7 = 18. So Ana has 18 apples left. Let me know if you need more help!"),
        (SUM, "The answer is 18 apples.", "Take 7 away. The answer is 18, since 25 - 7 = 18."),
        (SUM, "Answer: 18\nExplanation: she gave some away.", "Given: 25\nGone: 7\nAnswer: 18"),
        ("How long are backups kept?", "Backups are kept for 35 days [3].", "We retain backups for 5 weeks."),
        ("Is 15 prime?", "No.", "No, 15 is not prime."),
        ("Is it so?", "The statement is not true.", "False"),
        ("Solve for x.", r"So $x = \boxed{3}$.", "Final answer: 3"),
        ("True or false: bats are birds.", "Answer: False. They have fur.", "False"),
        ("Who wrote Hamlet?", "Shakespeare", "Hamlet was written by Shakespeare."),
    ],
)
def test_working_citations_and_courtesies_are_set_aside(question, a, b):
    assert Reader(question).agree(a, b)


@pytest.mark.parametrize(
    ("question", "a", "b"),
    [
        ("What dose?", "The answer is 20 mg each morning.", "The answer is 20 mg each evening."),
        ("What dose?", "The answer is 20 mg.", "The answer is 20 mg per kilo."),
        ("How many?", "18 apples", "18 pears"),
        ("How much?", "5", "5 zorkmids"),
        ("Wie lange?", "3 Quartale", "3 Semester"),
        ("Can I return it?", "Yes, for cash.", "Yes, but only for a voucher."),
        (
            "Can I return it?",
            "The answer is yes. You pay the postage.",
            "The answer is yes. We pay the postage.",
        ),
        ("Who is taller, Ana or Ben?", "Ana is taller by 4 cm.", "Ben is taller by 4 cm."),
        ("Find a and b.", r"a) \boxed{1}" + "\n" + r"b) \boxed{9}", r"a) \boxed{2}" + "\n" + r"b) \boxed{9}"),
        ("How many fit, and how much is that?", "3 * 4 = 12 fit. So $24.", "3 + 4 = 7 fit. So $24."),
        ("Which line is it?", "Answer: x = 1", "Answer: y = 1"),
        (
            "How many days are logs kept?",
            "Logs are sealed. They stay 9 days.",
            "Logs are not sealed. They stay 9 days.",
        ),
        ("How far?\nA) 5 km north\nB) 5 km south", "Answer: 5 km north", "Answer: 5 km south"),
        ("Give Answer: and Priority:\nA) x\nB) y", "Answer: B\nPriority: 1", "Answer: B\nPriority: 2"),
        ("Solve x + y = 10 and x - y = 2.", "x = 6\ny = 4", "x = 7\ny = 4"),
        ("Two questions.\nA) x\nB) y", "1. A\n2. B", "1. B\n2. B"),
        ("How much is the fee?", "The fee is $20.", "The fee is $20. Since you are a member, it is waived."),
        ("Is it safe? Say yes or no.", "Yes.", "Yes, but only with a doctor."),
        ("Which version is it?", "3.10", "3.1"),
        ("By how much?", "1 percent", "1 percentage point"),
        ("Order 7?", "ACT=keep | ORDER=7", "ACT=drop | ORDER=7"),
        ("A cron line.", "5 6 1 * * /a.sh", "5 6 * * 1 /a.sh"),
        ("Which symbol?", "Co", "CO"),
        ("Which one says so?", "Document [1]", "Document [2]"),
        ("What does it return?", "The answer is [3]", "The answer is [4]"),
    ],
)
def test_what_is_said_around_an_answer_counts(question, a, b):
    assert not Reader(question).agree(a, b)


@pytest.mark.parametrize("follow_up", ["Continue", "Yes, please.", "Remember: explain things simply."])
def test_the_question_is_the_conversation(follow_up):
    assert Reader(chat(SUM, "Shall I?", follow_up)).find("We take some away. That leaves 18 apples.") == "18"


def test_options_in_a_system_prompt_count():
    reader = Reader(chat("It never arrived.", system="Pick one.\nA) Billing\nB) Shipping"))
    assert reader.agree("B", "Shipping", "The answer is (B).")


def test_a_reply_goes_on_from_a_prefill():
    reader = Reader(chat("Count them, in JSON.", '{"count": '))
    assert reader.difference('4, "unit": "kg"}', '5, "unit": "kg"}') == "count"
    assert reader.agree('4, "unit": "kg"}', '{"count": 4, "unit": "kg"}')


JOINED = "SELECT c.name, SUM(o.total) AS spent FROM customers c JOIN orders o ON o.customer = c.id "
SAME_SQL = [
    [
        JOINED + "WHERE o.total > 5 AND c.land = 'NO' GROUP BY c.name ORDER BY spent DESC",
        "Here it is:\n```sql\n-- top spenders\nselect name, sum(T1.total) from ORDERS as T1"
        " inner join customers on customers.id = T1.customer"
        " where (land = 'NO' and 5 < total) group by 1 order by 2 desc;\n```",
    ],
    ["SELECT COUNT(*) FROM t WHERE a BETWEEN 1 AND 9", "SELECT count(1) FROM t WHERE a <= 9 AND a >= 1"],
    [
        "SELECT a FROM t WHERE b NOT IN (1, 2) AND c != 'x'",
        "SELECT a FROM t WHERE NOT b IN (2, 1) AND c <> 'x'",
    ],
    [
        "WITH s AS (SELECT a, MAX(b) AS m FROM t GROUP BY a) SELECT m FROM s",
        "WITH tops AS (SELECT a, MAX(b) AS peak FROM t GROUP BY a) SELECT peak FROM tops",
    ],
    ["UPDATE t SET a = 1, b = 2 WHERE id = 3", "update t set b = 2, a = 1 where t.id = 3;"],
]
OTHER_SQL = [
    ["UPDATE t SET a = b", "UPDATE t SET b = a"],
    ["UPDATE t SET a = ?, b = ?", "UPDATE t SET b = ?, a = ?"],
    ["SELECT j ->> '$.userId' FROM t", "SELECT j ->> '$.userid' FROM t"],
    ["BEGIN;\nDELETE FROM t;\nROLLBACK;", "BEGIN;\nDELETE FROM t;\nCOMMIT;"],
    [
        "SELECT a FROM t ORDER BY b LIMIT 1",
        "SELECT a FROM t ORDER BY b DESC LIMIT 1",
        "SELECT b FROM t ORDER BY a LIMIT 1",
        "SELECT DISTINCT a FROM t ORDER BY b LIMIT 1",
        "SELECT a FROM t ORDER BY b LIMIT 1; DROP TABLE t",
    ],
    ["SELECT a FROM t ORDER BY a, b", "SELECT a FROM t ORDER BY b, a"],
    [
        "SELECT a FROM t WHERE b = 'x'",
        "SELECT a FROM t WHERE b = 'X'",
        "SELECT a FROM t",
        "DELETE FROM t WHERE b = 'x'",
    ],
    ["SELECT a FROM t WHERE a OR b AND c", "SELECT a FROM t WHERE (a OR b) AND c"],
    [
        "SELECT a - b FROM t WHERE a < 1",
        "SELECT b - a FROM t WHERE a < 1",
        "SELECT a - b FROM t WHERE a <= 1",
    ],
    [
        JOINED,
        JOINED.replace("JOIN", "LEFT JOIN"),
        JOINED.replace("c.name", "o.name"),
        JOINED.replace("= c.id", "= o.id"),
    ],
    ["SELECT a.name FROM p a JOIN p b ON a.boss = b.id", "SELECT b.name FROM p a JOIN p b ON a.boss = b.id"],
    ["SELECT MIN(a) AS low, MAX(a) AS high FROM t", "SELECT MAX(a) AS low, MIN(a) AS high FROM t"],
    ["INSERT INTO t (a, b) SELECT c, d FROM u", "INSERT INTO t (a, b) SELECT d, c FROM u"],
    [
        "SELECT a FROM t WHERE b > (SELECT AVG(b) FROM u WHERE u.k = t.k)",
        "SELECT a FROM t WHERE b > (SELECT AVG(b) FROM u WHERE u.k = u.k)",
    ],
]
LOOP = (
    "def total(items):\n    found = 0\n    for item in items:\n        found += item.price\n    return found"
)
SCRIPT = "function net(price, rate) {\n  const tax = price * rate;\n  return price - tax;\n}"
SAME_CODE = [
    [
        fenced("python", LOOP),
        "===START===\n" + LOOP.replace("found", "so_far").replace(":\n", ":  # adds up\n", 1) + "\n===END===",
        "Sure!\n" + fenced("py", LOOP.replace("(items):", '(items: list) -> int:\n    """The sum."""')),
    ],
    [
        fenced("js", SCRIPT),
        fenced("javascript", "// After tax\n" + SCRIPT.replace("tax", "due").replace(";", "")),
    ],
    [fenced("sh", "ls  -l /tmp"), fenced("bash", "# long form\nls -l /tmp")],
]
OTHER_CODE = [
    [fenced("python", f"def pay({a}, {b}):\n    move({a}, {b})") for a, b in ("xy", "yx")],
    [fenced("js", f"function pay({a}, {b}) {{ move({a}, {b}) }}") for a, b in ("xy", "yx")],
    [fenced("js", rf"test(/a:\/\//, {n})") for n in (1, 2)],
    [fenced("sh", "make clean") + note for note in ("\nThis is harmless.", "\nWarning: it wipes all.")],
    [
        fenced("python", code)
        for code in (
            LOOP,
            LOOP.replace("0", "1"),
            LOOP.replace("+=", "-="),
            LOOP.replace("price", "cost"),
            LOOP.replace("    return", "        return"),
            LOOP.replace("total", "mean"),
        )
    ],
    [fenced("python", "def f(a, b):\n    return a - b"), fenced("python", "def f(b, a):\n    return a - b")],
    [fenced("python", "def f(a: int):\n    return a"), fenced("python", "def f(a: str):\n    return a")],
    [fenced("python", "debug = True"), fenced("python", "testing = True")],
    [
        fenced("js", code)
        for code in (SCRIPT, SCRIPT.replace("price - tax", "tax - price"), SCRIPT.replace("*", "/"))
    ],
    [fenced("js", "const a = 1; send({ a })"), fenced("js", "const b = 1; send({ b })")],
    [fenced("sh", "rm -r /tmp/x"), fenced("sh", "rm -r / tmp/x")],
    [fenced("yaml", "a:\n  b: 1"), fenced("yaml", "a:\nb: 1")],
    [
        fenced("sh", "make clean") + f"\nThis {verb} your build folder."
        for verb in ("removes", "never removes")
    ],
]
BILL = {
    "vendor": "Acme Ltd.",
    "total": 12.0,
    "tags": ["web", "mail"],
    "summary": "A bill for web hosting in May.",
}


def bill(**changes):
    return json.dumps(BILL | changes)


SAME_JSON = [
    [
        bill(),
        "Here you go:\n" + fenced("json", bill(total=12)),
        bill(vendor="ACME Ltd"),
        bill(tags=["mail", "web"]),
        bill(summary="The May invoice, covering web hosting."),
    ],
    [
        '{"label": "spam", "reason": "It asks for money.", "confidence": 0.9}',
        '{"confidence": 0.8, "label": "spam", "reason": "Nobody knows the sender."}',
    ],
    ['{"sql": "SELECT a FROM t WHERE b = 1"}', '{"sql": "select t.a from t where 1 = b"}'],
]
OTHER_JSON = [
    [f'{{"day": 1, "visit_reason": "{why}"}}' for why in ("severe chest pain", "a routine checkup")],
    ['{"labels": ["good", "bad"]}', '{"labels": ["bad", "good"]}'],
    [f'{{"a": 1, "confidence": {n}}}' for n in (0.9, 0.2, 10**400)],
    [
        bill(),
        bill(total=13),
        bill(total="12"),
        bill(tags=["web"]),
        bill(paid=False),
        bill(summary="A bill for web hosting in June."),
        bill(summary="Nothing that we could read here."),
    ],
    [f'{{"n": {10**20}, "m": 1}}', f'{{"n": {10**20 + 1}, "m": 1}}', f'{{"n": {10**20}, "m": true}}'],
    ['{"steps": ["stop", "copy"]}', '{"steps": ["copy", "stop"]}'],
    ['{"path": "README.md"}', '{"path": "readme.md"}'],
    ['{"ok": false, "reason": "expired"}', '{"ok": false, "reason": "fraud"}'],
    ['{"reasoning": "It is late today."}', '{"reasoning": "It is early today."}'],
]
FORM = (
    "Use [[ ## topic ## ]], [[ ## tone ## ]], [[ ## answer ## ]], or Gedanke:, Aktion:, Eingabe: or <city>."
)
MARKED = (
    "[[ ## reasoning ## ]]\n{}\n\n[[ ## topic ## ]]\n{}\n\n[[ ## tone ## ]]\ncalm\n\n[[ ## completed ## ]]"
)
ACTION = "Gedanke: {}\nAktion: {}\nEingabe: {}"
SAME_FIELDS = [
    [
        f"[[ ## reasoning ## ]]\n{why}\n[[ ## answer ## ]]\n{n}"
        for why, n in (("It adds up so.", 4), ("The answer is 5?", 4.0))
    ],
    [MARKED.format("I read it twice.", "Tax"), MARKED.format("One word settles it.", "tax")],
    [
        ACTION.format("Ich muss das nachsehen.", "suche", '{"a": 1, "b": 2}'),
        ACTION.format("Ein Werkzeug hilft hier weiter.", "suche", '{"b": 2, "a": 1}'),
    ],
    [
        "<trip><city>Oslo</city><days>3</days></trip>",
        "Sure.\n<trip>\n<days>3</days>\n<city>Oslo</city>\n</trip>",
    ],
    ["Size: 5 kg\nColour: red", "**Colour:** Red\n**Size:** 5000 g"],
]
OTHER_FIELDS = [
    [f"Diagnosis: It is {what}.\nUrgency: high" for what in ("a heart attack", "the appendix")],
    [MARKED.format("I read it twice.", topic) for topic in ("tax", "law")],
    [
        ACTION.format("Ich muss das nachsehen.", *each)
        for each in (("suche", "Rom"), ("buche", "Rom"), ("suche", "Bern"))
    ],
    ["<read><path>a.py</path></read>", "<erase><path>a.py</path></erase>", "<read><path>A.py</path></read>"],
    ["From: Ana\nTo: Ben", "From: Ben\nTo: Ana", "From: Ana"],
    ["Name: app\nVersion: 1.10", "Name: app\nVersion: 1.1"],
]
SAME_PROSE = [
    ["Then Ana paid Ben.", "Then Ben was paid by Ana."],
    [
        "Your order ships on Monday and costs $5.",
        "Thanks for waiting! The order will ship Monday, and it costs 5 dollars.",
    ],
    ["The shop opens at nine [1].", "The store opens at 9 【2】. I hope this helps."],
    ["Great!", "Perfect!"],
]
OTHER_PROSE = [
    ["You owe us $50.", "We owe you $50."],
    ["Your order has shipped.", "Your order will ship."],
    ["Then Ana paid Ben.", "Then Ana was paid by Ben."],
    ["Staff get twelve weeks of leave each year.", "Staff get twelve weeks of unpaid leave each year."],
    ["Rest at home.", "Rest at home. If you have any chest pain go to the hospital."],
    [
        "Ana paid Ben $5 on Monday.",
        "Ben paid Ana $5 on Monday.",
        "Ana owed Ben $5 on Monday.",
        "Ana paid Ben $5 by Monday.",
        "Ana never paid Ben $5 on Monday.",
        "Ana paid Ben over $5 on Monday.",
        "Ana paid Ben $5 on Monday, and then left town.",
    ],
    ["The refund was sent.", "The refund will be sent.", "The refund might be sent.", "Rain is due."],
    ["Cats are allowed, and dogs are not allowed.", "Cats are not allowed, and dogs are allowed."],
    ["The train runs from Oslo to Bergen.", "The train runs to Oslo from Bergen."],
    ["Bring a passport and a visa.", "Bring a passport or a visa."],
    ["Sklep jest dziś otwarty dla klientów.", "Sklep jest dziś prawie otwarty dla klientów."],
    ["Ask for Robert at the desk.", "Ask for Roberts at the desk."],
    ["Let me know by Friday.", "Let me know by Monday."],
]
KINDS = {
    Kind.SQL: (SAME_SQL, OTHER_SQL),
    Kind.CODE: (SAME_CODE, OTHER_CODE),
    Kind.JSON: (SAME_JSON, OTHER_JSON),
    Kind.FIELDS: (SAME_FIELDS, OTHER_FIELDS),
    Kind.PROSE: (SAME_PROSE, OTHER_PROSE),
}


@pytest.mark.parametrize(
    ("kind", "a", "b"),
    [(kind, *pair) for kind, rows in KINDS.items() for pair in each_with_the_first(rows[0])],
)
def test_replies_that_say_the_same_agree(kind, a, b):
    reader = Reader(chat("Write it.", system=FORM))
    assert (reader.kind(a), reader.kind(b), reader.difference(a, b)) == (kind, kind, None)


@pytest.mark.parametrize(
    ("a", "b"), [pair for rows in KINDS.values() for pair in each_with_the_first(rows[1])]
)
def test_replies_that_differ_stay_apart(a, b):
    reader = Reader(chat("Write it.", system=FORM))
    assert reader.kind(a)
    assert reader.kind(b)
    assert not reader.agree(a, b)


@pytest.mark.parametrize(
    "reply",
    [
        fenced("python", "def f(:\n    pass"),
        fenced("java", "int f() { return 1;"),
        fenced("sql", "SELECT FROM WHERE ("),
        fenced("sql", "SELECT HASHBYTES(a FROM t"),
        '{"total": 1, "tags": [',
        '{"total": NaN}',
        '{"a": ' * 10_000,
        fenced("python", "x = " + "(" * 10_000),
    ],
    ids=lambda reply: reply[:30],
)
def test_what_does_not_parse_has_no_answer(reply):
    assert Reader("Write it.").read(reply) is None


def test_a_sentence_that_starts_like_a_query_is_prose():
    assert not Reader("Explain how.").agree(
        "Select the file from the menu", "Select the folder from the menu"
    )


def test_comments_count_where_they_are_asked_for():
    replies = [fenced("python", f"x = 1  # {note}") for note in ("a count", "a price")]
    assert (Reader("Write it.").agree(*replies), Reader("Add comments.").agree(*replies)) == (True, False)


def test_the_field_that_differs_is_named():
    assert (
        Reader().difference('{"to": {"city": "Oslo"}, "n": 1}', '{"to": {"city": "Rome"}, "n": 1}')
        == "to.city"
    )


def test_chosen_fields_are_the_only_ones_compared():
    reader = Reader(json_fields=["to.city"])
    assert reader.agree('{"to": {"city": "Oslo"}, "n": 1}', '{"to": {"city": "Oslo"}, "n": 2}')
    assert reader.read('{"n": 1}') is None


PARTS = {"type": "array", "items": {"type": "string"}}
PARAMETERS = {
    "properties": {"parts": PARTS, "rush": {"type": "boolean", "default": False}},
    "required": ["parts"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("order", "stock")
]
ORDER = tool_call("order", '{"parts": ["bolt"]}')


def offering(**fields):
    return Reader(chat("We need bolts.", tools=TOOLS, **fields))


def test_tool_calls_agree_whatever_their_defaults():
    calm, rushed = (
        tool_call("order", f'{{"rush": {rush}, "parts": ["bolt"]}}') for rush in ("false", "true")
    )
    assert offering().agree([ORDER], [calm])
    assert offering().difference([ORDER], [rushed]) == "order.rush"
    assert offering().difference([ORDER], [ORDER, ORDER]) == "tool"


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({}, [tool_call("order", '{"parts": "[\\"bolt\\"]"}')]),
        ({}, [tool_call("order", "{}")]),
        ({}, [tool_call("order", "[1]")]),
        ({}, [tool_call("burn", '{"parts": []}')]),
        ({"tool_choice": "none"}, [ORDER]),
        ({"tool_choice": {"type": "function", "function": {"name": "stock"}}}, [ORDER]),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}},
            [ORDER],
        ),
        ({"parallel_tool_calls": False}, [ORDER, ORDER]),
        ({"tool_choice": "required"}, "I would order some."),
        ({}, '<tool_call>\n{"name": "buy"}\n</tool_call>'),
        ({}, 'Right away. {"name": "order", "arguments": {"parts": ["bolt"]}}'),
        ({}, "<function=order><parameter=parts>bolt</parameter></function>"),
        ({}, '[order(parts=["bolt"])]'),
    ],
)
def test_a_call_that_the_client_cannot_run_has_no_answer(fields, reply):
    assert offering(**fields).read(reply) is None


def test_prose_may_speak_of_a_tool():
    assert offering().kind("I can order them (in boxes) once you tell me the size.") == Kind.PROSE


def test_a_schema_cannot_make_us_fetch(upstream):
    assert schemas.fits_schema(1, {"$ref": f"{upstream.url}/schema"})
    assert not upstream.received
    assert not schemas.fits_schema(
        "b", {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^a"}
    )


def test_a_check_that_ran_out_of_time_is_unknown(monkeypatch):
    monkeypatch.setattr(schemas, "_SECONDS", 0.01)
    schema = {"properties": {"a": {"pattern": "^(a|aa)+$"}}}
    reader = Reader(chat("Go.", response_format={"type": "json_schema", "json_schema": {"schema": schema}}))
    reply = json.dumps({"a": "a" * 60 + "!"})
    assert (reader.read(reply), reader.comparison.unfinished) == (None, 1)
    assert reader.comparison.is_right(Sample(reply), reply) is None


@pytest.mark.parametrize(
    "replies",
    [
        ["SELECT a FROM t WHERE b = 1", "SELECT a FROM t WHERE b = 2", "SELECT z FROM u"],
        [fenced("python", code) for code in (LOOP, LOOP.replace("0", "1"), "import os")],
        [bill(), bill(total=13), '{"error": true}'],
        [
            "Ida was born in Oslo in 1950.",
            "Ida, a poet, was born in Oslo in 1950.",
            "Ida was born in Rome in 1971.",
        ],
    ],
)
def test_support_is_graded(replies):
    comparison = (reader := Reader("Write it.")).comparison
    readings = [*map(reader.read, replies)]
    near, also_near, far = comparison.support(readings, comparison.groups(readings))
    assert 0 <= far < min(near, also_near) < 0.5


def test_sources_in_the_prompt_support_prose():
    reader = Reader("Summarise this.\n" + "The ferry sails at dawn and carries mail to the island. " * 10)
    readings = [reader.read(reply) for reply in ("The ferry carries mail.", "The ferry smuggles tigers.")]
    grounded, invented = reader.comparison.support(readings, [[0], [1]])
    assert grounded > invented


@pytest.mark.parametrize(
    "clauses",
    [
        ["SELECT a", "FROM t", "WHERE b > 1", "GROUP BY a", "HAVING COUNT(*) > 2", "ORDER BY a", "LIMIT 1"],
        ["SELECT DISTINCT a, b", "FROM t", "ORDER BY a", "LIMIT 5", "OFFSET 10"],
        ["SELECT DISTINCT ON (a) a, b", "FROM t"],
        ["SELECT RANK() OVER w", "FROM t", "WINDOW w AS (ORDER BY a)", "ORDER BY b"],
    ],
)
def test_the_parts_of_a_query_are_its_clauses_in_order(clauses):
    reading = Reader("Write a query.").read(fenced("sql", " ".join(clauses)))

    assert [text for _, text in reading.parts] == clauses
