import os
import subprocess
import sys

import pytest

from allroads.checks.python.sandbox import Sandbox
from allroads.checks.python.trial import Difference
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample

TOTAL = "assert total([1, 2, 3]) == 6"
SUM = "def total(items):\n    return sum(items)"
LOOP = "def total(xs):\n    t = 0\n    for x in xs:\n        t += x\n    return t"
QUEUE = (
    "class Box:\n    def __init__(self):\n        self.items = []\n"
    "    def put(self, x: int):\n        self.items.append(x)\n"
    "    def take(self):\n        return {}"
)


def f(body, parameters="x"):
    return f"def f({parameters}):\n    " + body.replace("\n", "\n    ")


@pytest.mark.parametrize(
    ("prompt", "first", "second"),
    [
        (TOTAL, SUM, LOOP),
        (TOTAL, SUM, f"{LOOP}\n\nif __name__ == '__main__':\n    print(total([4, 5]))"),
        (TOTAL, SUM, "def add(a, b):\n    return a + b\n" + LOOP.replace("t += x", "t = add(t, x)")),
        ("Reverse a string.", "def rev(s: str):\n    return s[::-1]", f("return ''.join(reversed(x))")),
        ("f(4) => 10", f("return x * (x + 1) // 2"), f("if x < 0:\n    return 0\nreturn sum(range(x + 1))")),
        ("f([3, 1]) => 3", f("return max(x)"), f("if not x:\n    return None\nreturn sorted(x)[-1]")),
        ("f([3, 1], 2) => 4", f("return sum(x)", "x, n"), f("return sum(x[i] for i in range(n))", "x, n")),
        ("f(1.5) => 0.15", f("return x / 10"), f("return x * 0.1")),
        ("f([1, 2]) => {1, 2}", f("return set(x)"), f("return set(x[::-1])")),
        ("Write a class Box.", QUEUE.format("self.items.pop()"), QUEUE.format("self.items.pop(-1)")),
    ],
)
async def test_programs_that_behave_alike_agree(run, prompt, first, second):
    a, b = await run(prompt, first, second)
    assert a.fingerprint == b.fingerprint is not None


@pytest.mark.parametrize(
    ("prompt", "first", "second"),
    [
        (TOTAL, SUM, "def total(items):\n    return sum(set(items))"),
        (TOTAL, SUM, "def total(items):\n    return float(sum(items))"),
        (TOTAL, SUM, "def total(items):\n    items.sort()\n    return sum(items)"),
        (TOTAL, SUM, "def total(items):\n    print(items)\n    return sum(items)"),
        (
            TOTAL,
            SUM,
            "def total(items):\n    return items[0] + items[1] + sum(items[2:]) // (len(items) == 3)",
        ),
        (TOTAL, SUM, f"{LOOP}\nLIMIT = 2 * 5"),
        (TOTAL, SUM, f"{LOOP}\ndef mean(xs: list[int]):\n    return sum(xs) / len(xs)"),
        (
            f"{TOTAL}\nPrint the total of 4 and 5.",
            f"{SUM}\nprint(total([4, 5]))",
            f"{SUM}\nprint(total([4]))",
        ),
        ("f(5) => False", f("return x > 86400"), f("return x >= 86400")),
        ("f(5) => 5", f("return x"), f("if x == 123456789:\n    return 0\nreturn x")),
        ("It may be negative. f(7) => 3", f("return x // 2"), f("return int(x / 2)")),
        (
            "The list may be empty. f([3]) => 3",
            f("return max(x, default=0)"),
            f("return max(x, default=None)"),
        ),
        ("f([1, 2, 2]) => [1, 2]", f("return list(dict.fromkeys(x))"), f("return list(set(x))")),
        (
            "f('ab') => {'a': 1, 'b': 1}",
            f("return dict.fromkeys(x, 1)"),
            f("return dict.fromkeys(sorted(x), 1)"),
        ),
        ("f([1, 5, 3]) => 5", f("return max(x)"), f("return max([0, *x])")),
        ("Write f, for the distance from 0.", f("return abs(x)", "x: int"), f("return x", "x: int")),
        ("f([1]) => [1]", f("return x"), f("seen += x\nreturn seen", "x, seen=[]")),
        (
            "f(2) => 2, with an option twice",
            f("return x << twice", "x, twice=False"),
            f("return x", "x, twice=False"),
        ),
        ("f(2, 3) => 6", f("return x * k", "x, k=1"), f("return x * k", "x, k=2")),
        (
            "Write a class Box with a list `items`.",
            QUEUE.format("len(self.items)"),
            QUEUE.format("len(self.items)").replace("append(x)", "insert(0, x)"),
        ),
        (
            "Raise ValueError below 0. f(2) => 2",
            f("return x"),
            f("if x < 0:\n    raise ValueError\nreturn x"),
        ),
        ("Write a class Box.", QUEUE.format("self.items.pop()"), QUEUE.format("self.items.pop(0)")),
    ],
)
async def test_programs_that_behave_differently_disagree(run, prompt, first, second):
    a, b = await run(prompt, first, second)
    assert None not in (a.fingerprint, b.fingerprint)
    assert a.fingerprint != b.fingerprint


@pytest.mark.parametrize(
    "reply",
    [
        f"{SUM}\ndef unused(thing):\n    return thing.size",
        f"{SUM}\nclass Unused:\n    def method(self, thing):\n        return thing",
        "def total(xs):\n    if sum(xs) * 2 == 7777:\n        return len(xs) * 2\n    return sum(xs)",
        f"import random\n{SUM}",
        f"import time\n{SUM}",
        "log = []\ndef total(items):\n    log.append(items)\n    return sum(items)",
        "def total(items):\n    if not items:\n        return input()\n    return sum(items)",
        "calls = 0\ndef total(items):\n    global calls\n    calls += 1\n    return sum(items)",
        "def total(items: List[int]):\n    return sum(items)",
        "def total(items):\n    return 6",
        f"```python\n{SUM}\n```\nThen:\n```bash\nrm notes.txt\n```",
        f"```python\n{LOOP}\n```\nOr:\n```python\n{SUM}\n```",
    ],
)
async def test_a_program_that_was_not_seen_in_full_has_no_fingerprint(run, reply):
    plain, result = await run(TOTAL, SUM, reply)
    assert plain.fingerprint
    assert (result.status, result.fingerprint) == ("passed", None)


async def test_with_no_example_and_no_hint_nothing_is_known(statuses):
    assert await statuses("Add up a list.", SUM, "print(1)", f("return sum(x)", "*x")) == ["unknown"] * 3


async def test_an_option_that_cannot_be_tried_prevents_a_fingerprint(run):
    [result] = await run("Take an optional key. f([2, 1]) => [1, 2]", f("return sorted(x)", "x, *, key=None"))
    assert (result.status, result.fingerprint) == ("passed", None)


async def test_a_reply_that_often_raises_does_not_hide_how_others_differ(run):
    fragile = f("return x // (x == 5)")
    a, b, _ = await run("f(5) => 5", f("return x"), f("return min(x, 5)"), fragile)
    assert None is not a.fingerprint != b.fingerprint


async def test_it_tells_where_two_replies_parted(check):
    started = check.start(RequestView("f(5) => False"))
    a, b, c = (Sample(f(f"return {each}")) for each in ("x > 70", "x >= 70", "x < 70"))
    await started.run([a, b, c])
    assert started.difference(a, b) == Difference("f(70)", "returns False", "returns True")
    assert started.difference(a, c) == Difference("f(5) should give False", "gives False", "gives True")
    assert started.difference(a, a) is None


async def test_a_reply_is_not_run_again_for_the_same_inputs(check, monkeypatch):
    runs, original = [], Sandbox.run
    monkeypatch.setattr(Sandbox, "run", lambda *args: runs.append(1) or original(*args))
    started = check.start(RequestView(TOTAL))
    first = await started.run([Sample(SUM), Sample(SUM)])
    assert len(runs) == 2
    assert await started.run([Sample(SUM)], [Sample(LOOP)]) == first
    assert len(runs) == 4


def test_results_are_the_same_in_every_process_and_order():
    script = """
import asyncio, sys
from allroads.checks.python import PythonCheck
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
replies = [Sample("def f(x): return list(x | {'q'})"), Sample("def f(x): return sorted(x - {'b'})")]
started = PythonCheck(timeout_seconds=120).start(RequestView("Write f, as in f({'a', 'b', 'cd'})."))
print(sorted(each.fingerprint for each in asyncio.run(started.run(replies[:: int(sys.argv[1])]))))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, order], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for order, seed in (("1", "1"), ("-1", "2"))
    )
    assert first == second
