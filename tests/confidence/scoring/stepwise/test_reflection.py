from allroads.confidence.scoring.stepwise import feedback
from tests.confidence.scoring.stepwise.support import QUESTION, REWORDED, RIGHT, WRONG, assess


def test_a_dissenter_hears_its_step_and_what_the_majority_found_there():
    text = feedback(QUESTION, assess((RIGHT, "34"), (REWORDED, "34"), (WRONG, "14")), 2)
    assert text.splitlines()[:2] == [
        f'Step 2 of your reasoning is the most likely to be wrong: "{WRONG[1]}"',
        f'At that point, 2 other attempts found: "{RIGHT[1]}"',
    ]


def test_a_member_of_the_leading_group_hears_where_its_rivals_part_from_it():
    text = feedback(QUESTION, assess((WRONG, "14"), (WRONG, "14"), (RIGHT, "34")), 0)
    assert f'wrong: "{WRONG[1]}"' in text
    assert f'another attempt found: "{RIGHT[1]}"' in text
    assert "can be wrong too" in text


def test_either_side_of_a_tie_hears_of_the_other():
    tie = assess((WRONG, "14"), (RIGHT, "34"))
    assert f'found: "{RIGHT[1]}"' in feedback(QUESTION, tie, 0)
    assert f'found: "{WRONG[1]}"' in feedback(QUESTION, tie, 1)


def test_a_wrong_sum_is_pointed_out_with_no_other_chain():
    text = feedback(QUESTION, assess((["She has 3 * 4 = 13 pens."], "13")), 0)
    assert "arithmetic" in text
    assert "other attempt" not in text.lower()


def test_rivals_with_no_steps_are_quoted_by_their_answers():
    assert 'answered "14"' in feedback(QUESTION, assess((RIGHT, "34"), (RIGHT, "34"), ([], "14")), 0)


def test_there_is_nothing_to_say_when_all_agree():
    assert feedback(QUESTION, assess((RIGHT, "34"), (REWORDED, "34")), 0) is None


def test_long_steps_are_cut():
    rambling = [RIGHT[0], WRONG[1] + " And so on." * 1000, WRONG[2]]
    assert len(feedback(QUESTION, assess((RIGHT, "34"), (RIGHT, "34"), (rambling, "14")), 2)) < 800
