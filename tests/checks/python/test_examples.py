import pytest

RIGHT = "def double(n):\n    return n * 2"
WRONG = "def double(n):\n    return n + 2"


@pytest.mark.parametrize(
    "example",
    [
        "assert double(3) == 6",
        "```python\nassert 6 == double(3), 'no'\n```",
        "assert double(3) != 5",
        "assert not double(0)",
        "assert double(\n    3\n) == 6",
        "result = double(n=3)\nassert result == 6",
        "for given, wanted in [(2, 4), (3, 6)]:\n    assert double(given) == wanted",
        "assert math.isclose(double(0.1), 0.2)",
        ">>> double(3)\n6",
        ">>> x = 3\n>>> print(double(x))\n6\n",
        'def double(n):\n    """Twice n.\n    >>> double(3)\n    6\n    """',
        "from mine import double\n\ndef test_it():\n    assert double(3) == 6",
        "def test_it():\n    assert double(0.1666) == pytest.approx(0.333, abs=1e-3)",
        "@pytest.mark.parametrize('a, b', [(2, 4), (3, 6)])\ndef test_it(a, b):\n    assert double(a) == b",
        "class Tests(unittest.TestCase):\n    def setUp(self):\n        self.n = 3\n\n"
        "    def test_it(self):\n        self.assertEqual(double(self.n), 6)",
        "self.assertAlmostEqual(double(0.1666), 0.333, places=3)",
        "double(3) => 6",
        "double(3) -> 6",
        "double(3) ➞ 6",
        "double(3) == 6",
        "double(3) = 6",
        "print(double(3))  # 6",
        "For example, `double(3)` returns `6`.",
        "So double(3) should return 6, and double(2) must be 4.",
        "double(1.5708) gives 3.14",
        "Input: n = 3\nOutput: 6",
        "**Input:** `3`\n**Output:** `6`",
        "Mine is wrong: double(3) returns 5 instead of 6.",
        "There is a bug. double(3) gives 5, but it should be 6.",
    ],
)
async def test_an_example_is_found_however_it_is_written(statuses, example):
    assert await statuses(f"Write a function double.\n{example}", RIGHT, WRONG) == ["passed", "failed"]


@pytest.mark.parametrize(
    "text",
    [
        "Currently double(3) returns 5.",
        "Why do I get this?\n>>> double(3)\n5",
        f"```python\n{WRONG}\n```\ndouble(3) -> 5",
        "double(3) should not return 5.",
        "Do not let double(3) return 5.",
        f"Change this so that it multiplies.\n{WRONG}\nassert double(3) == 5",
        "double(3) = 3 + 3",
        "Before: double(3) = 5. After: double(3) = 6.",
        "double(3) returns 2 times 3.",
        "double(3) => '6 apples'",
        "assert double(load_number()) == 5",
        "assert triple(3) == 9",
        "@pytest.mark.xfail\ndef test_it():\n    assert double(3) == 5",
        "def test_it(number):\n    assert double(number) == 5",
    ],
)
async def test_what_is_not_the_wanted_behaviour_fails_nothing(statuses, text):
    assert await statuses(f"Write a function double.\n{text}", RIGHT) != ["failed"]


@pytest.mark.parametrize(
    "example",
    [
        "with pytest.raises(ValueError):\n    root(-1)",
        "self.assertRaises(ValueError, root, -1)",
        "root(-1) should raise a ValueError",
        ">>> root(-1)\nTraceback (most recent call last):\n  ...\nValueError: negative",
    ],
)
async def test_an_example_may_ask_for_an_error(run, example):
    careful = "def root(x):\n    if x < 0:\n        raise ValueError('no')\n    return x ** 0.5"
    good, bad = await run(example, careful, "def root(x):\n    return abs(x) ** 0.5")
    assert (good.status, bad.status) == ("passed", "failed")
    assert bad.feedback.endswith("But the code raises no error")


async def test_a_later_turn_may_change_the_examples(statuses):
    turns = ["Write double.\nassert double(3) == 5", WRONG]
    assert await statuses([*turns, "Actually, make it multiply."], RIGHT) == ["passed"]
    assert await statuses([*turns, "Now multiply: double(3) should be 6."], RIGHT, WRONG + " + 0") == [
        "passed",
        "failed",
    ]
    assert await statuses([*turns, "Try again."], RIGHT) == ["failed"]


async def test_feedback_gives_the_example_and_what_happened(run):
    wrong, broken = await run("assert double(3) == 6", WRONG, "def double(n):\n    return [][n]")
    assert wrong.feedback == "This example should hold:\nassert double(3) == 6\nBut the code gives 5"
    assert broken.feedback.endswith("But the code raises IndexError: list index out of range")
    assert wrong.fingerprint is None


async def test_an_example_that_the_large_model_fails_too_is_ignored(run, statuses):
    prompt = "assert double(2) == 4\nassert double(3) == 7"
    assert await statuses(prompt, RIGHT) == ["failed"]
    small, other, large = await run(prompt, RIGHT, "def double(n):\n    return n", large=[RIGHT + " + 0"])
    assert (small.status, other.status) == ("passed", "failed")
    assert small.fingerprint == large.fingerprint is not None
    passes = "def double(n):\n    return 3 * n - 2"
    assert await statuses(prompt, passes, large=[RIGHT]) == ["passed", "failed"]


async def test_a_function_under_another_name_is_tried_but_never_failed(statuses):
    replies = [each.replace("double", "twice") for each in (RIGHT, WRONG)]
    assert await statuses("assert double(3) == 6", *replies) == ["passed", "unknown"]


async def test_a_placeholder_in_the_tests_stands_for_the_signature(statuses):
    assert await statuses("def double(n):\n\nassert fn(3) == 6", RIGHT, WRONG) == ["passed", "failed"]


async def test_a_reply_may_be_only_the_body_and_use_the_requests_code(statuses):
    prompt = (
        "import math\n\ndef half(n):\n    return n / 2\n\n"
        'def middle(n):\n    """\n    >>> middle(5)\n    2\n    """'
    )
    bodies = ["    return math.floor(half(n))", "    return math.ceil(half(n))"]
    assert await statuses(prompt, *bodies) == ["passed", "failed"]


async def test_the_requests_variables_are_used_only_where_they_can_be_rebuilt(statuses):
    reply = "def double(n):\n    result = n * RATES['a']\n    return result"
    test = "result = double(3)\nassert result == 6"
    assert await statuses(f"RATES = {{'a': 2}}\n{test}", reply) == ["passed"]
    assert await statuses(f"RATES = {{}}\nRATES['a'] = 2\n{test}", reply) == ["unknown"]


async def test_a_puzzle_sites_class_and_json_values(statuses):
    prompt = "Example 1:\nInput: nums = [1,2,1], k = 1\nOutput: true\nExplanation: it repeats."
    reply = "class Solution:\n    def repeats(self, nums, k):\n        return nums.count(k) > {}"
    assert await statuses(prompt, reply.format(1), reply.format(2)) == ["passed", "failed"]


async def test_examples_of_a_class_keep_their_earlier_steps(statuses):
    prompt = "s = Stack()\ns.push(1)\ns.push(2)\nassert s.pop() == 2\nassert s.pop() == 1"
    reply = (
        "class Stack:\n    def __init__(self):\n        self.items = []\n"
        "    def push(self, x):\n        self.items.append(x)\n"
        "    def pop(self):\n        return self.items.pop({})"
    )
    assert await statuses(prompt, reply.format(""), reply.format(0)) == ["passed", "failed"]


@pytest.mark.parametrize(
    "reply",
    [
        "Change this line:\n```python\nreturn n * 2\n```",
        "```python\n def double(n):\n-    return n + 2\n+    return n * 2\n```",
        "def double(n):\n    ...",
        "def double(n):\n    total = 0\n    # ... as above\n    return total",
        f"The fault is here:\n```python\n{WRONG}\n```\nIt adds.",
        f"This:\n```python\n{RIGHT}\n```\nAnd not this:\n```python\n{WRONG} + 5\n```",
        "def double(n):\n    return FACTOR * n",
        "print(double(3))",
    ],
)
async def test_a_fragment_or_an_illustration_does_not_fail(run, reply):
    [result] = await run(f"FACTOR is set elsewhere.\n```python\n{WRONG}\n```\nassert double(3) == 6", reply)
    assert (result.status, result.fingerprint) == ("unknown", None)


async def test_a_value_shown_to_one_decimal_may_have_been_rounded(statuses):
    assert await statuses("double(1.57) -> 3.1", RIGHT, WRONG) == ["unknown", "failed"]


async def test_the_output_of_a_function_that_works_in_place_is_its_argument(statuses):
    replies = [f"def arrange(items):\n    items.{each}()" for each in ("sort", "pop")]
    assert await statuses("Input: [3, 1, 2]\nOutput: [1, 2, 3]", *replies) == ["passed", "failed"]


async def test_an_example_that_is_one_of_several_answers_fails_nothing(statuses):
    prompt = "Find a factor. factor(6) -> 3, and 2 is also valid."
    assert await statuses(prompt, "def factor(n):\n    return 2 + n % 2") == ["unknown"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("seen.append(x)", "unknown"),
        ("seen[:] = [x]", "unknown"),
        ("global seen; seen = [x]", "unknown"),
        ("seen = []; seen.append(x)", "failed"),
    ],
)
async def test_a_program_that_keeps_state_between_calls_does_not_fail(statuses, body, status):
    reply = f"seen = []\ndef add(x):\n    {body}\ndef count():\n    return len(seen)"
    assert await statuses("add('a')\nassert count() == 1", reply) == [status]
