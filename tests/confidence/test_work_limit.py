"""However a reply grows, the work and the memory that scoring takes stay in proportion to its length."""

import json
import sys
import tracemalloc
from itertools import product
from unittest import mock

import pytest

import allroads
from allroads.confidence import work_limit
from allroads.confidence.compare import schemas
from tests.confidence.reading import Reader
from tests.support import tool_call


def nested(opening, core, closing):
    return lambda size, leaf: opening * size + core % leaf + closing * size


def repeated(opening, item, closing):
    return lambda size, leaf: (
        opening + "".join(item.replace("#", str(n)) for n in range(size)) + closing % leaf
    )


def chained(first, link, last):
    """Each link refers to the one before it, which is `@`."""

    def grow(size, leaf):
        links = (link.replace("#", str(n + 1)).replace("@", str(n)) for n in range(size))
        return first + "".join(links) + last.replace("@", str(size)) % leaf

    return grow


def fenced(language, grow, start=""):
    return lambda size, leaf: f"```{language}\n{start}{grow(size, leaf)}\n```"


def called(grow):
    return lambda size, leaf: {"role": "assistant", "tool_calls": [tool_call("get_menu", grow(size, leaf))]}


DEEP = {
    "json tree": nested('{"children": [', '{"name": "n%d"}', "]}"),
    "json sets": nested('{"tags": [{"tags": ["x"]}, ', '{"name": "n%d"}', "]}"),
    "json reasons": nested('{"label": "a", "reasoning": ', '"It is so for %d."', "}"),
    "call": called(nested('{"entities": [', '{"name": "n%d"}', "]}")),
    "tags": nested("<a><b>x</b>", "<c>%d</c>", "</a>"),
    "sql ctes": fenced(
        "sql",
        chained(
            "WITH s0 AS (SELECT a FROM t)", ", s# AS (SELECT a + a AS a FROM s@)", " SELECT a, %d FROM s@"
        ),
    ),
    "sql self-joins": fenced(
        "sql",
        chained(
            "WITH s0 AS (SELECT a FROM t)",
            ", s# AS (SELECT x.a * y.a AS a FROM s@ x, s@ y)",
            " SELECT %d FROM s@",
        ),
    ),
    "sql outer joins": fenced("sql", nested("SELECT a FROM t LEFT JOIN (", "SELECT %d", ") u ON a = b")),
    "sql joins": fenced("sql", repeated("SELECT a FROM t", " JOIN u#", " WHERE a = %d")),
    "sql between": fenced("sql", nested("(", "%d", " BETWEEN 1 AND 2 AND b)"), "SELECT "),
    "sql arrays": fenced("sql", nested("ARRAY[", "%d", "]"), "SELECT "),
    "sql types": fenced("sql", nested("STRUCT(DATE(", "%d", "))"), "SELECT "),
    "sql copies": fenced("snowflake", nested("NULLIFZERO(DIV0(1, ", "%d", "))"), "SELECT "),
    "sql unclosed": fenced("sql", nested("(SELECT INTERVAL (", "%d", ""), "SELECT "),
    "python": fenced("python", nested("f(lambda x: ", "x + %d", ")")),
    "python names": fenced("python", chained("x0 = 1\n", "x# = x@ + x@\n", "print(x@, %d)")),
    "script": fenced("js", nested("go((x) => {", "x(%d)", "})")),
    "fraction": lambda size, leaf: "\\boxed{" + nested("\\frac{1}{1 + ", "%d", "}")(size, leaf) + "}",
    "powers": lambda size, leaf: "Answer: " + nested("(9^", "%d", ")")(size, leaf),
}
WIDE = {
    "json list": repeated('{"tags": [', '{"k": "Tag number #."}, ', '{"k": %d}]}'),
    "json keys": repeated('{"answer": 1, ', '"step#": "It is not so here.", ', '"z": %d}'),
    "call": called(repeated('{"names": [', '"name #", ', '"z%d"]}')),
    "labels": repeated("", "Item #: x\n", "Last: %d"),
    "sql": fenced("sql", repeated("SELECT a FROM t WHERE ", "b = # OR ", "b = -%d")),
    "python": fenced("python", repeated("", "import m#\n", "go(%d)")),
    "shell": fenced("sh", repeated("", "echo #\n", "exit %d")),
    "prose": repeated("", "Ana did not sell # lamps. ", "Ben sold %d."),
    "advice": repeated("", "Never take # pills, and you can rest. ", "Try %d.\nThe answer is 2."),
    "remarks": repeated("```sh\nls\n```\n", "It is not line #. ", "See %d."),
    "marks": repeated("", "So \\boxed{#}. ", "So \\boxed{%d}."),
}
SIZES = [(grow, 30) for grow in DEEP.values()]
SIZES += [(grow, 200) for grow in WIDE.values()]


def score(replies):
    return allroads.score("Write it.", replies)


def calls_and_bytes(replies):
    """Counted from outside, so that work which the code forgets to count is seen too."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        score(replies)
        return calls, tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize(("grow", "size"), SIZES, ids=[*DEEP, *(f"wide {name}" for name in WIDE)])
def test_work_and_memory_grow_with_length(grow, size):
    score([grow(2, 1), grow(2, 2)])  # What is imported once is no work on a reply.
    replies = [grow(size, leaf) for leaf in (1, 2)]
    length = len(json.dumps(replies))

    # The limits are made smaller, or counting every call up to them would take long.
    with mock.patch.multiple(work_limit, _BASE_UNITS=5000, _UNITS_PER_CHARACTER=25):
        calls, peak = calls_and_bytes(replies)

    assert calls < 200_000 + 1000 * length
    assert peak < 5_000_000 + 2000 * length


@pytest.mark.parametrize("name", ["json tree", "json sets", "call", "sql ctes", "sql self-joins"])
def test_deep_replies_get_a_true_verdict(name):
    one, two = (DEEP[name](40, leaf) for leaf in (1, 2))
    respaced = one.replace(", ", ",  ") if isinstance(one, str) else one
    assert [answer["samples"] for answer in score([one, two, respaced])["answers"]] == [[0, 2], [1]]


def test_a_query_that_takes_too_much_work_to_read_is_unknown():
    reader = Reader("Write it.")
    assert reader.read(DEEP["sql outer joins"](25, 1)) is None
    assert reader.comparison.unfinished == 1


def test_a_pair_that_takes_too_much_work_to_compare_is_unknown():
    names = ["".join(letters) + " tag" for letters in product("abcdef", repeat=4)]
    # In either case, so that sorting does not bring the partners together.
    recased = [name.upper() if place % 2 else name for place, name in enumerate(names)]
    reader = Reader()
    assert not reader.agree(json.dumps({"tags": names}), json.dumps({"tags": recased}))
    assert Reader().agree(json.dumps({"tags": names[:20]}), json.dumps({"tags": recased[:20]}))
    assert reader.comparison.unfinished


def test_the_limit_stops_code_that_catches_every_exception():
    def stubborn():
        for _ in range(10_000_000):
            try:
                (lambda: None)()
            except Exception:  # noqa: BLE001 - as a library may
                continue

    tracer = sys.gettrace()
    with pytest.raises(work_limit.WorkLimitError), work_limit.WorkLimit(0), work_limit.count_calls():
        stubborn()
    assert sys.gettrace() is tracer


def test_unique_items_are_checked_without_comparing_every_pair():
    items = [{"n": n} for n in range(20_000)]
    assert schemas.fits_schema(items, {"uniqueItems": True})
    assert not schemas.fits_schema([*items, {"n": 7}], {"uniqueItems": True})
