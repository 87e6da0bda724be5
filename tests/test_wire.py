import json

from hypothesis import given
from hypothesis import strategies as st

from allroads.wire import dumps, loads


@given(st.lists(st.sampled_from(["\\", "u", "ud83d", "\ud83d", "\ude00", "😀", "é", '"'])).map("".join))
def test_only_halves_of_emoji_are_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert loads(json.dumps(text).encode()) == expected


def test_numbers_keep_their_value_or_become_null():
    assert dumps(loads(b"\xef\xbb\xbf[%d, -Infinity]" % 10**30)) == b"[%d,null]" % 10**30
