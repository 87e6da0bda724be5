import re

import pytest

from allroads.checks.python.patterns import texts_matching
from allroads.checks.python.values import Chooser

PARTS = "[int(each) for each in {}.split('.')]"
FLATTEN = "[y for e in x for y in ({} if isinstance(e, list) else [e])]"
RECORD = (
    "from dataclasses import dataclass\n@dataclass{}\nclass P:\n    x: int = 1\n"
    "    def times(self, n: int):\n        return n * self.x"
)
STORE = (
    "class Store:\n    def __init__(self):\n        self.d = {{}}\n"
    "    def put(self, k, v):\n        {}\n    def get(self, k):\n        return self.d.get(k)"
)


def f(expression, parameters="x"):
    return f"import re\ndef f({parameters}):\n    return {expression}"


@pytest.mark.parametrize(
    ("prompt", "right", "alike", "wrong"),
    [
        ("f(5) => False", "11 <= x % 100 <= 13", "10 < x % 100 < 14", "11 <= x <= 13"),
        ("f(20.0) => False", "x >= 49.99", "not x < 49.99", "x > 49.99"),
        ("f(3661) => 1", "x // 3600", "x // 60 // 60", "x // 3600 % 24"),
        ("f('bob') => True", "3 <= len(x) <= 20", "2 < len(x) < 21", "3 <= len(x) < 20"),
        (
            "f('Abcdefg12x') => True",
            "len(x) >= 8 and x[0] == 'A'",
            "x[7:] > '' and x[0] == 'A'",
            "len(x) > 8 and x[0] == 'A'",
        ),
        (
            "f('3:15') => 3",
            "int(x.split(':')[0]) % 12",
            "int(x[: x.index(':')]) % 12",
            "int(x.split(':')[0])",
        ),
        ("f(['ab', 'ab']) => 1", "len({e.lower() for e in x})", "len({e.upper() for e in x})", "len(set(x))"),
        ("f('2026-01-02') => '2026'", "x[:4]", "x.split('-')[0]", "x[:3] + '6'"),
        ("f('level') => 2", "x.lower().count('l')", "x.upper().count('L')", "x.count('l')"),
        ("Trim whitespace. f(' hi ') => 'hi'", "x.strip()", "x.lstrip().rstrip()", "x.strip(' ')"),
        (
            "Skip punctuation. f('hi') => 2",
            "sum(c.isalpha() for c in x)",
            "len([c for c in x if c.isalpha()])",
            "len(x)",
        ),
        (
            "f('1.2.3') => [1, 2, 3]",
            PARTS.format("x"),
            "list(map(int, x.split('.')))",
            "[int(e) for e in x[::2]]",
        ),
        (
            "f('10.0.0.1') => 4",
            f"sum(n <= 255 for n in {PARTS.format('x')})",
            f"sum(n < 256 for n in {PARTS.format('x')})",
            f"sum(n < 255 for n in {PARTS.format('x')})",
        ),
        (
            "The list is deeply nested. f([1, [2]]) => [1, 2]",
            FLATTEN.format("f(e)"),
            FLATTEN.format("f(e[:])"),
            FLATTEN.format("e"),
        ),
        ("Give 0 if it is empty. f([3]) => 3", "max(x, default=0)", "max(x or [0])", "max(x)"),
        ("Give 0 if x is zero. f(4) => 3", "x and 12 // x", "12 // x if x else 0", "12 // x"),
        ("x may be None. f('ab') => 2", "len(x or '')", "len(x) if x else 0", "len(x)"),
        ("f(2) => [[0], [0]]", "[[0] for _ in range(x)]", "[[0] * 1 for _ in range(x)]", "[[0]] * x"),
        (
            "f('a.png') => 'a'",
            r"re.sub(r'\.(png|jpeg|webp)', '', x)",
            r"re.sub(r'\.(webp|jpeg|png)', '', x)",
            r"re.sub(r'\.(png|jpeg)', '', x)",
        ),
    ],
)
async def test_the_inputs_find_a_fault_that_the_example_misses(run, prompt, right, alike, wrong):
    a, b = await run(prompt, f(right), f(alike))
    assert a.fingerprint == b.fingerprint is not None
    a, b = await run(prompt, f(right), f(wrong))
    assert None is not a.fingerprint != b.fingerprint


@pytest.mark.parametrize(
    ("prompt", "first", "second"),
    [
        ("Write a frozen dataclass P.", RECORD.format("(frozen=True)"), RECORD.format("")),
        ("It takes a keyword. f(2) => 2", f("x", "x, *, scale=1"), f("x", "x, *, factor=1")),
        ("Use a default. f(2) => 2", f("x", "x, *, tries=3"), f("x", "x, *, tries=5")),
        ("s.put(7, 5) and s.get(9)", STORE.format("self.d[k] = v"), STORE.format("self.d.setdefault(k, v)")),
    ],
)
async def test_declarations_and_stored_values_count(run, prompt, first, second):
    a, b = await run(prompt, first, second)
    assert None is not a.fingerprint != b.fingerprint is not None


@pytest.mark.parametrize(
    ("demand", "body", "is_compared"),
    [
        ("Do not use loops.", "sum(x)", True),
        ("Do not use loops.", "sum(each for each in x)", False),
        ("No recursion.", "sum(x)", True),
        ("No recursion.", "x[0] + f(x[1:]) if x else 0", False),
        ("Do not use external libraries.", "sum(x)", True),
        ("No imports.", "total(x)\nfrom math import fsum as total", False),
        ("Do it without using sum.", "sum(x)", False),
        ("Do not use Markdown.", "sum(x)", True),
        ("Work on a deep copy.", "sum(x)", False),
    ],
)
async def test_a_demand_that_running_cannot_show_is_left_to_reading(run, demand, body, is_compared):
    [result] = await run(f"f([1, 2]) => 3\n{demand}", f"def f(x):\n    return {body}")
    assert bool(result.fingerprint) == is_compared


@pytest.mark.parametrize(
    ("prompt", "agrees"),
    [("Write a function for squares.", True), ("Write a function for squares, and call it on 4.", False)],
)
async def test_a_replys_own_usage_counts_only_where_it_was_asked_for(run, prompt, agrees):
    a, b = await run(prompt, *(f"{f('x * x', 'x: int')}\nprint(f({n}))" for n in (4, 5)))
    assert a.fingerprint
    assert (a.fingerprint == b.fingerprint) == agrees


@pytest.mark.parametrize("pattern", [r"\d{3}-\d{2,4}", r"(cat|dog)s?\s[A-F]+", r"((a+)+)+[^0-9]."])
def test_texts_match_their_pattern(pattern):
    texts = texts_matching(pattern, 10, Chooser(0))
    assert len(texts) == 10
    assert all(re.fullmatch(pattern, each) for each in texts)


def test_a_bad_or_huge_pattern_gives_little_text():
    assert texts_matching("(", 3, Chooser(0)) == []
    assert texts_matching("(a{99999}){99999}", 1, Chooser(0)) == ["a" * 60]
