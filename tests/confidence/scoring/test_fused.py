import json
import math
import random

import numpy as np
import pytest

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.confidence.scoring.fused import FEATURES, FusedWeights, shipped_weights
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError
from allroads.schema import validate
from benchmarks import fusion_report
from benchmarks.fusion_report import fit_weights

QUESTION = "Of 16 eggs she uses 7. How many are left?\nA) 9\nB) 12\nC) None of these"
SOUND = "She starts with 16 eggs. That leaves 16 - 7 = 9 eggs. The answer is A."
WEIGHTS = {"version": 1, "intercept": -1.0, "coefficients": {"vote_odds": 1.0, "agreement": 2.0}}


def leader(*texts, **settings):
    return (
        Assessor(RequestView(QUESTION), ScoringSettings(scorer="fused", **settings))
        .assess(list(map(Sample, texts)))
        .leader
    )


def test_the_features_are_those_that_the_weights_name():
    assert set(leader(SOUND).features) == set(shipped_weights().coefficients) == set(FEATURES)


def test_confidence_rises_with_agreement_and_never_reaches_certainty():
    unanimous = [leader(*[SOUND] * count).confidence for count in (1, 2, 3, 10, 500)]
    assert unanimous == sorted(set(unanimous))
    assert 0.3 < unanimous[0] < 0.8 < unanimous[-1] < 0.99
    assert leader(SOUND, SOUND, "The answer is B.").confidence < unanimous[2]
    assert leader(SOUND, SOUND, "").confidence < unanimous[1]


@pytest.mark.parametrize(
    ("feature", "text"),
    [
        ("doubt", SOUND.replace("The answer", "However, 9 is only the closest. The answer")),
        ("miscalculation", SOUND.replace("16 - 7", "16 - 4")),
        ("numbers_reached", SOUND.replace("is A", "is B")),
        ("abstention", SOUND.replace("is A", "is C")),
        ("repetition", "She starts with 16 eggs. " * 2 + SOUND),
    ],
)
def test_a_warning_sign_lowers_a_single_samples_confidence(feature, text):
    sound, warned = leader(SOUND), leader(text)
    assert warned.features[feature] != sound.features[feature]
    assert warned.confidence < sound.confidence


def test_a_bare_answer_is_no_evidence_for_itself():
    features = leader("A").features
    assert features["numbers_reached"] == features["words_reached"] == features["length"] == 0


def test_a_policy_can_carry_weights_of_its_own():
    logit = -1 + math.log(2.5 / 0.5) + 2 * 0.5
    assert leader(SOUND, SOUND, weights=WEIGHTS).confidence == pytest.approx(1 / (1 + math.exp(-logit)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "trees": []}, "format version 2"),
        ({"coefficients": {"agrement": 1}}, "Did you mean 'agreement'"),
        ({"intercept": float("nan")}, "intercept"),
    ],
)
def test_wrong_weights_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        validate(ScoringSettings, {"weights": WEIGHTS | change}, "policy")


def simulated(count):
    """Answers whose chance of being right is known."""
    rng = np.random.default_rng(0)
    features = [dict.fromkeys(FEATURES, 0.0) | {"vote_odds": odds} for odds in rng.normal(size=count)]
    return features, [rng.random() < 1 / (1 + math.exp(-0.5 - 1.5 * f["vote_odds"])) for f in features]


def test_the_fit_recovers_known_weights():
    weights = fit_weights(*simulated(10_000))
    assert (weights.intercept, weights.coefficients["vote_odds"]) == pytest.approx((0.5, 1.5), abs=0.1)


def test_a_refit_keeps_the_prior_where_the_data_are_silent_and_survives_one_class():
    features, right = simulated(2000)
    refitted = fit_weights(features, right, prior=shipped_weights())
    assert refitted.coefficients["doubt"] == shipped_weights().coefficients["doubt"]
    assert refitted.coefficients["vote_odds"] == pytest.approx(1.5, abs=0.2)
    assert 0 < fit_weights(features[:20], [True] * 20, prior=shipped_weights()).intercept < 5


def recording(path, doubt_means_wrong):
    rng = random.Random(path.name)
    with path.open("w") as lines:
        for _ in range(40):
            right = rng.random() < 0.5
            opening = "However, it is unclear." if right != doubt_means_wrong else "We count each hen here."
            reply = {"model": "m", "text": f"{opening} The answer is {3 if right else 4}."}
            print(
                json.dumps({"question": "How many?", "gold": 3, "small": [reply] * 2, "large": [reply]}),
                file=lines,
            )
    return str(path)


@pytest.mark.parametrize(("alike", "auroc"), [(True, "100.0"), (False, "0.0")])
def test_a_recording_is_judged_by_weights_fitted_only_to_the_others(alike, auroc, tmp_path, capsys):
    paths = [recording(tmp_path / "a.jsonl", True), recording(tmp_path / "b.jsonl", alike)]
    fusion_report.main([*paths, "--output", str(tmp_path / "weights.json")])
    header, _, *rows = (line.split(" | ") for line in capsys.readouterr().out.splitlines())
    assert [(row[header.index("vote")], row[header.index("fused")]) for row in rows] == [("50.0", auroc)] * 3
    assert set(FusedWeights.model_validate_json((tmp_path / "weights.json").read_text()).coefficients) == set(
        FEATURES
    )
