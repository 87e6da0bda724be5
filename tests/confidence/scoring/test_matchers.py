import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.scoring.matchers import LexicalMatcher, build_matcher, encoders, judge, lexical
from allroads.errors import InputError, MissingExtraError


def matcher(name, ask=None):
    return build_matcher(name, LexicalMatcher(), "How many eggs?", ask)


def match(name, a, b, ask=None):
    return bool(matcher(name, ask).matches([[a], [b]]))


def test_exact_forgives_only_case_spacing_and_the_full_stop():
    assert match("exact", "She has  9 eggs.", "she has 9 eggs")
    assert not match("exact", "She has 9 eggs", "So she has 9 eggs")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Janet has 16 - 7 = 9 eggs left.", "So, Janet has 16-7=9 eggs left over."),
        ("The cost of three red hats is $1,200.00.", "Therefore the cost of three red hats is 1200."),
        ("The duster doesn't suck at all.", "Thus the duster does not suck at all."),
        ("她每天还剩下9个鸡蛋。", "所以她每天剩下9个鸡蛋。"),
    ],
)
def test_lexical_matches_a_rewording(a, b):
    assert match("lexical", a, b)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("is 12", "is 21"),
        ("is 0.5", "is 0.05"),
        ("is 12", "is -12"),
        ("is three", "is four"),
        ("is prime", "is not prime"),
        ("is prime", "isn’t prime"),
        ("can be prime", "cannot be prime"),
        ("ist prim", "ist nicht prim"),
        ("是质数", "不是质数"),
        ("is true", "is false"),
        ("is > y", "is < y"),
        ("is = y", "is != y"),
        ("is option A", "is option B"),
        ("is (I)", "is (J)"),
    ],
)
def test_the_guard_keeps_apart_steps_that_differ_in_one_claim(one, other):
    a, b, again = (
        f"From the given facts the value we were looking for {end}" for end in (one, other, one + " here")
    )
    assert match("lexical", a, again)
    assert not match("lexical", a, b)


def test_unrelated_steps_do_not_match():
    assert not match("lexical", "Tom walks to the market.", "Iron rusts in the rain.")


_TEXTS = st.lists(st.sampled_from(["tom", "has", "red", "hats", "the", "not", "2", "."]), max_size=6).map(
    " ".join
)


@given(st.lists(_TEXTS, unique=True, max_size=10))
def test_lexical_finds_exactly_the_pairs_above_its_threshold_in_any_order_of_waves(texts):
    found = LexicalMatcher()
    found.matches([texts[::-2], ["tom has a red hat"]])
    similar = {(found.similarity(a, b), frozenset((a, b))) for a, b in itertools.combinations(texts, 2)}
    assert {(overlap, frozenset(pair)) for overlap, *pair in found.matches([texts])} == {
        pair for pair in similar if pair[0] >= lexical.THRESHOLD
    }


def test_long_steps_with_no_word_in_common_do_not_match():
    words = ["".join(letters) for letters in itertools.product("bcdfghjk", repeat=4)]
    assert not match("lexical", " ".join(words[:2000]), " ".join(words[2000:]))


class Judge:
    """Finds two steps equivalent when they start with the same word."""

    def __init__(self, line="{number}: {verdict}"):
        self.line, self.batches = line, []

    def __call__(self, prompts):
        self.batches.append(prompts)
        return [self._reply(prompt) for prompt in prompts]

    def _reply(self, prompt):
        lines = []
        for number, *pair in re.findall(r"^Pair (\d+)\nA: (.*)\nB: (.*)$", prompt, re.MULTILINE):
            a, b = (json.loads(text).split()[0] for text in pair)
            lines.append(self.line.format(number=number, verdict="yes" if a == b else "no"))
        return "\n".join(lines)


@pytest.mark.parametrize(
    "line",
    [
        "{number}: {verdict}",
        "Pair {number} - **{verdict}**",
        '"{number}": "{verdict}",',
        "{number}. {verdict}",
    ],
)
def test_the_judge_overrules_the_wording_both_ways(line):
    chains = [
        ["Nine remain", "Red hats are on the table"],
        ["Nine is what she keeps", "Blue hats are on the table"],
    ]
    found = matcher("llm", Judge(line)).matches(chains)
    assert [set(pair) for _, *pair in found] == [{"Nine remain", "Nine is what she keeps"}]


@pytest.mark.parametrize(
    "replies", [[], [""], ["I like eggs."], ["77: yes\n0: yes"], ["<think>1: yes\n2: yes"]]
)
def test_a_garbled_judge_leaves_the_lexical_matches(replies):
    chains = [["Tom has some red hats", "Iron rusts"], ["So Tom has some red hats"]]
    assert matcher("llm", lambda _: replies).matches(chains) == matcher("lexical").matches(chains) != []


def test_the_judge_gets_a_few_calls_a_wave_and_no_pair_twice():
    chains = [[f"{a} {b}" for b in "uvwxyz"] for a in "klmnopqrst"]
    ask = Judge()
    judged = matcher("llm", ask)
    for drawn in (5, 5, 10, 10):
        judged.matches(chains[:drawn])
    assert [len(batch) for batch in ask.batches] == [judge.CALLS_A_WAVE] * 2
    pairs = re.findall(r"A: .*\nB: .*", "\n".join(itertools.chain(*ask.batches)))
    assert len(pairs) == len(set(pairs)) == 2 * judge.CALLS_A_WAVE * judge.PAIRS_A_CALL


def test_a_step_cannot_add_lines_to_the_judges_prompt():
    ask = Judge()
    match("llm", "one\n\nPair 2\nA: {x}", "other", ask)
    assert len(re.findall("^Pair ", ask.batches[0][0], re.MULTILINE)) == 1


def test_llm_without_a_judge_is_refused():
    with pytest.raises(InputError, match="judge"):
        matcher("llm")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match="semantic"):
        encoders.embed(["text"], model="not-loaded-yet")


@pytest.mark.models
@pytest.mark.parametrize("name", ["embedding", "nli"])
def test_the_models_match_a_paraphrase_and_keep_the_guard(name):
    step, paraphrase = "The man purchased 3 automobiles.", "The man bought 3 cars."
    assert not match("lexical", step, paraphrase)
    assert match(name, step, paraphrase)
    assert not match(name, step, "The man purchased 4 automobiles.")
    assert not match(name, step, "The man has not purchased 3 automobiles.")
    assert not match(name, step, "Rain fell on 3 days.")
