import pytest

from allroads.confidence.text.sentences import sentence_ends, sentences


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 2.50. Is it? Yes!", ["It is 2.50.", "Is it?", "Yes!"]),
        ("  One\r\n\n---\n two ", ["One", "two"]),
        ('He said "stop." **Then go.** Now.', ['He said "stop."', "**Then go.**", "Now."]),
        ("Dr. Li, i.e. J. Li, left on Dec. 5.", ["Dr. Li, i.e. J. Li, left on Dec. 5."]),
        ("是的。不是！", ["是的。", "不是！"]),
    ],
)
def test_sentences(text, expected):
    assert sentences(text) == expected


@pytest.mark.parametrize("first", ["It is B.", "At 5 p.m.", "So $x = 2.$", "(It is 2.)"])
def test_a_weak_end_counts_only_where_it_is_asked_for(first):
    text = f"{first} Go on"
    assert (sentence_ends(text), sentence_ends(text, weak=True)) == ([], [len(first)])
