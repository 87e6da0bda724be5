import pytest


def program(body):
    return "def f(x):\n    " + body.replace("\n", "\n    ")


@pytest.mark.parametrize(
    "body",
    [
        "import numpy\nreturn 2",
        "from fractions import Fraction\nreturn Fraction(2)",
        "def each():\n    yield 2\nreturn sum(each())",
        "return 2 * callable(len)",
        "return len('ab'.translate(str.maketrans('a', 'b')))",
        "add = x.append\nadd(1)\nreturn 2",
        "import re\nreturn len(re.sub('a', lambda m: 'bb', 'a'))",
        "try:\n    return len(bytearray(2))\nexcept Exception:\n    return 0",
        "try:\n    return len(bytearray(2))\nexcept Exception:\n    raise ValueError('no')",
        "return 2 if hasattr(x, '__iter__') else 0",
        "class Empty:\n    def __bool__(self):\n        return False\nreturn 0 if Empty() else 2",
        "return {2, 3}.pop()",
        "return int(str({3, 2})[1])",
        "import re\nreturn len(re.findall('a*', 'a'))",
    ],
)
async def test_a_right_program_that_the_sandbox_cannot_run_is_not_failed(run, body):
    [result] = await run("assert f([2, 0]) == 2", program(body))
    assert result.status != "failed"
    assert result.fingerprint is None


@pytest.mark.parametrize(
    "body",
    [
        "return 2 * any(1 / each for each in x)",
        "import itertools\nreturn next(n for n in itertools.count() if n > 1)",
        "for i, each in enumerate(x):\n    x[-1] = 2\nreturn each",
        "pairs = zip(x, x)\nreturn len(list(pairs)) + len(list(pairs))",
        "del x[1]\ndel x[1:]\nreturn sum(x)",
        "counts = {2: 5, 0: 1}\nreturn max(x, key=counts.get)",
        "return len(min(['B', 'aa'], key=str.lower))",
        "import re\nreturn len(re.sub('(a)', r'\\1_', 'a'))",
        "return list({3, 2})[0]",
        "first, second = {3, 2}\nreturn first",
        "import heapq as h\nh.heapify(x)\nh.heappush(x, 5)\nh.heappop(x)\nreturn h.nsmallest(2, x)[0]",
        "from operator import add, itemgetter\nreturn add(*itemgetter(0, 1)(x))",
        "import string\nreturn string.ascii_lowercase.index('c')",
    ],
)
async def test_common_gaps_are_bridged(statuses, body):
    assert await statuses("assert f([2, 0]) == 2", program(body)) == ["passed"]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return math.floor(2)", "NameError"),
        ("return x.length", "AttributeError"),
        ("return x - 1", "TypeError"),
        ("return x < 1", "TypeError"),
        ("return x.sort()[0]", "TypeError"),
        ("return f(x, 1)", "TypeError"),
        ("return int('two')", "ValueError"),
        ("return 1 / x[1]", "ZeroDivisionError"),
        ("raise TypeError('not a tuple')", "TypeError"),
    ],
)
async def test_an_error_that_cpython_would_raise_too_fails(run, body, error):
    [result] = await run("assert f([2, 0]) == 2", program(body))
    assert result.status == "failed"
    assert f"raises {error}" in result.feedback
