import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.scoring import stepwise
from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.scoring.stepwise import attribute, feedback
from allroads.errors import InputError
from tests.confidence.scoring.stepwise.support import QUESTION, REWORDED, RIGHT, WRONG, assess

MAJORITY = [(RIGHT, "34"), (REWORDED, "34"), (RIGHT, "34")]


def test_the_suspect_is_the_first_departure_and_not_the_lowest_score():
    found = attribute(QUESTION, assess(*MAJORITY, (WRONG, "14")))
    assert found.suspects == (None, None, None, 1)
    shared, departed, inherited = found.steps[3]
    assert shared > 0.8 > 0.5 > departed > inherited
    assert min(found.steps[1]) > 0.8


def test_another_route_to_the_same_answer_is_no_departure():
    route = ["The boxes bring 3 * 4 * 2 = 24.", "The rest bring 5 * 2 = 10.", "In all 24 + 10 = 34."]
    assert attribute(QUESTION, assess(*MAJORITY, (route, "34"))).suspects[3] is None


def test_a_wrong_sum_is_suspect_even_with_the_leading_answer():
    lucky = [RIGHT[0], "Then she has 12 + 5 = 19 pens.", RIGHT[2]]
    assert attribute(QUESTION, assess(*MAJORITY, (lucky, "34"))).suspects[3] == 1


def test_a_chain_that_differs_only_in_its_answer_leaves_at_the_end():
    assert attribute(QUESTION, assess((RIGHT, "34"), (RIGHT, "34"), (RIGHT, "43"))).suspects[2] == 2


def test_words_locate_a_departure_with_no_numbers():
    right = ["Tom is a cat.", "Every cat is a mammal.", "Mammals have fur.", "So Tom has fur."]
    wrong = ["Tom is a cat.", "Every cat is a reptile.", "Reptiles have scales.", "So Tom has no fur."]
    question = "Does Tom have fur?"
    found = attribute(question, assess((right, "yes"), (right, "yes"), (wrong, "no"), question=question))
    assert found.suspects == (None, None, 1)


def test_a_chain_is_not_its_own_consensus():
    assert attribute(QUESTION, assess((RIGHT, "34"))).steps == ((None,) * 3,)
    split = assess((RIGHT, "34"), (WRONG, "14"))
    found, (leader,) = attribute(QUESTION, split), split.leader.samples
    assert (found.steps[leader], found.suspects[leader]) == ((None,) * 3, None)
    assert found.suspects[1 - leader] == 1


def test_bare_answers_are_nothing_to_compare_with():
    assert attribute(QUESTION, assess(([], "34"), ([], "34"), (WRONG, "14"))).steps[2] == (None,) * 3


def test_dissenters_do_not_support_each_other():
    assert attribute(QUESTION, assess(*MAJORITY, (WRONG, "14"), (WRONG, "14"))).suspects[3:] == (1, 1)


steps = st.lists(
    st.sampled_from([*RIGHT, *WRONG, "", "x = 5", "| uses: step 3"]) | st.text(max_size=20), max_size=5
)


@given(st.lists(st.tuples(steps, st.sampled_from(["34", "14", None])), min_size=1, max_size=5))
def test_any_chains_get_one_share_a_step_and_a_suspect_among_them(chains):
    assessment = assess(*chains)
    found = attribute(QUESTION, assessment)
    for sample, chain in enumerate(assessment.chains):
        assert len(found.steps[sample]) == len(chain.steps)
        assert all(score is None or 0 <= score <= 1 for score in found.steps[sample])
        assert found.suspects[sample] in {None, *range(len(chain.steps))}
        assert feedback(QUESTION, assessment, sample) != ""


def test_the_default_loads_no_numerical_library():
    code = "import sys, allroads.confidence.scoring.stepwise as s; s.prepare(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_an_unknown_scorer_is_named():
    with pytest.raises(InputError, match="Did you mean 'gibs'"):
        attribute(QUESTION, assess(*MAJORITY), "gibbs")


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        ("nibs-cosine-max", [1, 0.5, 0]),
        ("nibs-cosine-mean", [0.5, 0.25, 0]),
        ("nibs-nli-max", [1, 0.5, 0]),
        ("nibs-nli-mean", [0.5, 0.25, 0]),
    ],
)
def test_similarities_are_aggregated_within_a_peer_and_averaged_over_peers(monkeypatch, scorer, expected):
    monkeypatch.setattr(encoders, "embed", lambda texts: np.eye(4)[["pqrs".index(text) for text in texts]])
    monkeypatch.setattr(encoders, "entailment", lambda pairs: [float(a == b) for a, b in pairs])
    found = attribute(QUESTION, assess(("pq", "1"), ("pr", "1"), ("pqs", "2")), scorer)
    assert found.steps[2] == pytest.approx(expected)
    assert found.suspects == (None, None, 2)


def test_a_closing_line_is_not_suspected_for_its_odd_wording(monkeypatch):
    scores = {WRONG[0]: 0.9, WRONG[1]: 0.65, WRONG[2]: 0.6, "#### 14": 0.1}
    monkeypatch.setattr(encoders, "entailment", lambda pairs: [scores.get(step, 1.0) for _, step in pairs])
    found = attribute(QUESTION, assess(*MAJORITY, (scores, "14")), "nibs-nli-max")
    assert found.suspects[3] == 1


def test_too_many_nli_pairs_are_refused_before_the_model_runs(monkeypatch):
    monkeypatch.setattr(stepwise, "MAX_NLI_PAIRS", 17)
    with pytest.raises(InputError, match="18 pairs"):
        attribute(QUESTION, assess(*MAJORITY), "nibs-nli-max")


@pytest.mark.models
@pytest.mark.parametrize("scorer", ["nibs-cosine-max", "nibs-nli-max", "gibs"])
def test_real_models_rank_a_shared_step_above_a_wrong_one(scorer):
    found = attribute(QUESTION, assess((RIGHT, "34"), (RIGHT, "34"), (WRONG, "14")), scorer)
    assert found.steps[2][0] > found.steps[2][1]
    assert found.suspects[:2] == (None, None)
