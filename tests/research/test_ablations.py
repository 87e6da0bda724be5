import numpy as np
import pytest

import allroads
from allroads.confidence.scoring.matchers import LexicalMatcher
from allroads.offline.recording.marking import Marking
from allroads.research import ablations
from allroads.research.ablations import RowScorer, ScoringMethods
from tests.offline.support import parsed, reply, row


def marks(data, self_reports=(), **methods):
    [question] = parsed([data])
    scorer = RowScorer(question, Marking(question), ScoringMethods(**methods), self_reports)
    return {(section, name): mark for section, name, mark in scorer.marks()}


@pytest.mark.parametrize("scorer", ["vote", "pathweight", "pathconv", "cenconf", "fused"])
@pytest.mark.parametrize("answers", [[20, 18, 20, 18, 18, 7], [18, 18, 18]])
def test_both_protocols_give_what_score_gives(scorer, answers):
    data = row([*answers, reply(0, text="")])
    texts, found = [each["text"] for each in data["small"]], marks(data)

    def confidence(samples, answer):
        scored = allroads.score(data["question"], samples, scorer=scorer)["answers"]
        return pytest.approx(next(each["confidence"] for each in scored if each["answer"] == str(answer)))

    assert found["served", scorer] == (True, confidence(texts, 18))
    assert found["separate", scorer] == (answers[0] == 18, confidence(texts[1:], answers[0]))


def test_a_separate_answer_that_no_other_sample_gives_has_no_confidence():
    found = marks(row([18, 20, 20]))
    assert found["separate", "pathweight"] == (True, 0)
    assert found["served", "vote"] == (False, pytest.approx(2 / 3))


def test_with_no_answer_every_score_is_zero():
    found = marks(row([reply(18, finish_reason="length")] * 3), ["p_true"])
    assert set(found.values()) == {(False, 0)}


def test_self_reports_are_those_of_the_reply_that_is_scored():
    found = marks(row([reply(20, p_true=0.1), reply(18, p_true=0.7), 18]), ["p_true", "verbalised"])
    assert (found["served", "p_true"], found["separate", "p_true"]) == ((True, 0.7), (False, 0.1))
    assert ("served", "verbalised") not in found


def test_the_ablation_over_n_takes_the_first_samples():
    found = marks(row([20, 20, 18, 18, 18, 18]))
    over_n = {name: mark.right for (section, name), mark in found.items() if section == "samples"}
    assert over_n == {"2": False, "3": False, "5": True, "6": True}
    assert found["alpha", "0.1"] == found["centrality", "katz"] == found["served", "cenconf"]
    assert found["alpha", "0.01"] != found["alpha", "0.1"]


def test_the_judge_is_asked_only_on_request():
    asked = []

    def judge(prompts):
        asked.extend(prompts)
        return [""] * len(prompts)

    data = row(
        [18, 18, reply(20, text="1. There are 6 eggs to a box.\n2. So there are 20.\nThe answer is 20.")]
    )
    assert ("matcher", "llm") not in marks(data, judge=judge)
    assert not asked
    assert ("matcher", "llm") in marks(data, judge=judge, matchers=["llm"])
    assert asked


def test_deg_and_ecc_single_out_the_odd_reply():
    similarity = ablations.jaccard(["a b", "A b.", "a b", "c d"])
    assert [ablations.degree(similarity, i) for i in (0, 3)] == [0.75, 0.25]
    # The embedding is each cluster's indicator, of unit length.
    distances = np.hypot(1 / 4 / 3**0.5, 1 / 4), np.hypot(3 / 4 / 3**0.5, 3 / 4)
    assert [1 - ablations.eccentricity(similarity, i) for i in (0, 3)] == pytest.approx(distances)


def test_luq_averages_over_steps_and_other_replies():
    chains = [("red fox", "blue hen"), ("red fox", "blue hen"), ("red fox",)]
    assert ablations.Luq(chains, LexicalMatcher()).by_words(0) == 0.75


@pytest.mark.models
def test_the_nli_baselines_rank_a_contradicted_reply_lower():
    def says(answer):
        return reply(answer, text=f"There are {answer} eggs in the boxes.\nThe answer is {answer}.")

    found = marks(row([says(7), says(18), says(18)]), matchers=["nli"])
    for method in ("deg_nli", "ecc_nli", "luq_nli"):
        assert found["separate", method].confidence < found["served", method].confidence
