import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.wire import dumps, estimate_tokens, loads, most_tokens


@given(st.lists(st.sampled_from(["\\", "u", "ud83d", "\ud83d", "\ude00", "😀", "é", '"'])).map("".join))
def test_only_halves_of_emoji_are_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert loads(json.dumps(text).encode()) == expected


def test_numbers_keep_their_value_or_become_null():
    assert dumps(loads(b"\xef\xbb\xbf[%d, -Infinity]" % 10**30)) == b"[%d,null]" % 10**30


@pytest.mark.parametrize(
    ("text", "fewest", "most"),
    [
        ("渡轮在黎明时分出发，最后几位乘客还在寻找他们的船票。", 16, 33),
        ("여객선은 새벽에 출발하는데 마지막 승객들은 아직도 표를 찾고 있습니다. ", 24, 43),
        ("Паром отходит на рассвете, а последние пассажиры всё ещё ищут свои билеты. ", 22, 38),
        ("नौका भोर में निकलती है और आख़िरी यात्री अब भी अपने टिकट ढूँढ रहे हैं। ", 26, 77),
        (
            "Die Fähre legt im Morgengrauen ab, und die letzten Fahrgäste suchen noch ihre Fahrkarten. ",
            24,
            29,
        ),
        ("🚢🌅🎫🧳🙂", 10, 14),
    ],
)
def test_the_two_estimates_lie_either_side_of_real_counts(text, fewest, most):
    """The counts are the least and the greatest of cl100k, o200k and DeepSeek's tokeniser."""
    assert estimate_tokens(text) <= fewest <= most <= most_tokens(text) <= 1.5 * most


def test_english_is_four_characters_a_token():
    text = "The ferry leaves at dawn, and the last passengers are late. " * 10
    assert estimate_tokens(text) == most_tokens(text) == len(text) / 4
