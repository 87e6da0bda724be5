import gc
import subprocess
import sys
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample, ToolCall
from allroads.confidence.settings import ScoringSettings

SCORERS = ["pathweight", "pathconv", "cenconf", "vote", "fused"]


def assessor(**settings):
    return Assessor(RequestView("How many are there?"), ScoringSettings(**settings))


def calling(name, arguments):
    return Sample(tool_calls=(ToolCall(name, arguments),))


def chains(*given_chains):
    return [Sample(steps=tuple(steps), answer=answer) for steps, answer in given_chains]


def ranking(samples, **settings):
    return [(answer.answer, answer.confidence) for answer in assessor(**settings).assess(samples).candidates]


@pytest.mark.parametrize("matcher", ["exact", "lexical"])
def test_the_worked_example(matcher):
    found = ranking(chains(("ab", "1"), ("ac", "1"), ("dc", "2")), matcher=matcher)
    assert found == [("1", pytest.approx(8 / 14)), ("2", pytest.approx(6 / 14))]


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        (Sample("B"), Sample("C")),
        (Sample("The answer is 18."), Sample("The answer is 19.")),
        (Sample('{"answer": "yes"}'), Sample('{"answer": "no"}')),
        (Sample(answer="New York City Hall"), Sample(answer="New York City Zoo")),
        (calling("book", '{"city": "Rome"}'), calling("book", '{"city": "Oslo"}')),
        (Sample('{"a": "red", "b": 1, "c": 2}'), Sample('{"a": "blue", "b": 1, "c": 2}')),
        (
            Sample(steps=("The capital of the country is Paris",), answer="Paris"),
            Sample(steps=("The capital of the country is Lyon",), answer="Lyon"),
        ),
    ],
)
def test_nine_against_one(common, rare):
    assert [confidence for _, confidence in ranking([rare] + [common] * 9)] == [0.9, 0.1]


def test_spellings_of_one_answer_vote_together_under_the_shortest():
    assert ranking([Sample("Answer: $18.00"), Sample("18"), Sample(answer="eighteen"), Sample("9")])[0] == (
        "18",
        0.75,
    )


@pytest.mark.parametrize(
    "failed",
    [
        Sample(),
        Sample("The answer is 7.", usable=False),
        calling("book", "{"),
        Sample("The answer is 7. " * 100),
        Sample("<think>The answer is 7."),
        Sample(reasoning="The answer is 7."),
    ],
)
def test_a_sample_with_no_answer_never_wins_and_scales_the_confidence(failed):
    assert ranking([failed] * 3 + [Sample("18")]) == [("18", 0.25)]
    nothing = assessor().assess([failed] * 2)
    assert (nothing.leader, nothing.confidence, nothing.open_ended) == (None, 0, False)


def test_the_most_common_answer_is_served_unless_the_scorer_picks():
    samples = chains(("a", "1"), ("b", "1"), ("c", "1"), ("xyz", "2"), ("xyz", "2"))
    assert ranking(samples)[0] == ("1", pytest.approx(3 / 11))
    assert ranking(samples, pick="scorer")[0] == ("2", pytest.approx(8 / 11))


def test_the_scorer_breaks_a_tied_vote():
    assert ranking(chains(("a", "1"), ("b", "1"), ("xy", "2"), ("xy", "2")))[0][0] == "2"


def test_given_steps_are_kept_and_may_state_the_answer():
    steps = ("1. First. Second.", "", "The answer is 18.")
    chain = assessor().assess([Sample(steps=steps)]).chains[0]
    assert (chain.steps, chain.answer) == (steps, "18")


_STEPS = st.lists(
    st.sampled_from(["Tom has 3 hats.", "So Tom has 3 hats.", "He sells 1.", "It rains."]), max_size=4
)
_SAMPLES = st.builds(Sample, steps=_STEPS.map(tuple), answer=st.sampled_from("123"), usable=st.booleans())


@given(st.lists(_SAMPLES, max_size=6), st.sampled_from(SCORERS))
def test_waves_change_nothing_and_confidences_are_shares(samples, scorer):
    in_waves = assessor(scorer=scorer)
    for drawn in range(len(samples)):
        in_waves.assess(samples[:drawn])
    found = in_waves.assess(samples).candidates
    assert found == assessor().assess(samples, scorer=scorer).candidates == in_waves.graph(samples).answers
    assert all(answer.confidence >= 0 for answer in found)
    total = sum(answer.confidence for answer in found)
    assert total <= 1 + 1e-9
    if scorer != "fused" and samples:
        assert total == pytest.approx(sum(sample.usable for sample in samples) / len(samples))


@pytest.mark.parametrize("scorer", SCORERS)
def test_an_overlong_reply_is_scored(scorer):
    rambling = " ".join(f"Now we have {number * 7919 % 100_003}." for number in range(60_000))
    samples = [Sample(f"{rambling}\nFinal answer: {answer}") for answer in (5, 5, 6)]
    assert [answer for answer, _ in ranking(samples, scorer=scorer)] == ["5", "6"]


def test_of_replies_that_all_differ_the_best_supported_leads():
    poems = [
        "Leaves fall red on the quiet road",
        "Red leaves fall on the wet road",
        "Stock markets closed higher today",
    ]
    samples = [Sample(poem) for poem in reversed(poems)]
    prose = Assessor(RequestView("Write a poem about autumn."), ScoringSettings())
    found = prose.assess(samples)
    assert found.open_ended
    assert (found.candidates[-1].samples, found.support[0]) == ((0,), 0)
    assert found.confidence == pytest.approx(1 / 3)
    assert prose.assess([samples[0]] * 2).confidence == 1


def test_the_default_path_imports_nothing_heavy():
    script = (
        "import sys; from allroads import score\n"
        "for scorer in ('pathweight', 'fused'): score('q', ['a. Answer: 1', 'b. Answer: 2'], scorer=scorer)\n"
        "print(*{'numpy', 'scipy', 'networkx', 'torch', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def worked(answer, *steps):
    return Sample("\n".join([*steps, f"The answer is {answer}."]))


def test_a_longer_chain_does_not_win_a_tie_by_its_length():
    long = worked(9, "We plan.", "1 + 2 = 3.", "We go on.", "3 + 3 = 6.", "We go on again.", "6 + 3 = 9.")
    assert ranking([long, worked(7, "3 + 4 = 7.")] * 2)[0][1] == pytest.approx(2 / 3)


def test_a_plan_that_a_few_samples_word_alike_carries_no_weight():
    plan = ["First we count the boxes.", "Then we count what is in each."]
    right = [worked(18, step) for step in ("3 * 6 = 18.", "Six and 12 make 18.", "It is twice 9, or 18.")]
    wrong = [worked(answer, *plan, f"That is {answer}.") for answer in (19, 20)]
    assert ranking(right + wrong)[0] == ("18", pytest.approx(9 / 11))


def test_the_exported_graph_gives_the_confidence_by_the_papers_formula():
    steps = ["2 + 3 = 5.", "5 * 2 = 10.", "10 - 1 = 9."]
    graph = (
        assessor()
        .graph([worked(9, *steps), worked(9, *steps), worked(8, *steps[:2], "10 - 2 = 8.")])
        .to_json()
    )
    weights, paths = {node["id"]: node["weight"] for node in graph["nodes"]}, {"q": 1}
    for name in list(weights)[1:]:
        paths[name] = weights[name] * sum(paths[e["source"]] for e in graph["edges"] if e["target"] == name)
    assert graph["answers"][0]["confidence"] == pytest.approx(paths["a0"] / (paths["a0"] + paths["a1"]))
    assert graph["nodes"][1]["lengths"] == [2, 2, 2]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("So x is -3 + 10 = 7", "So x is 3 - 10 = -7"),
        ("So she has 10 - 3 = 7 eggs left", "So she has 10 - 7 = 3 eggs left"),
        ("The poet was born in the city of Oslo", "The poet was born in the city of Rome"),
    ],
)
def test_steps_that_reach_different_results_never_merge(a, b):
    graph = assessor().graph(chains(([a, "Done"], "1"), ([b, "Done"], "1")))
    assert [len(places) for places in graph.nodes] == [1, 1, 2]


def test_a_power_keeps_its_stars():
    chain = assessor().assess([worked(1024, "**First**, 2**10 is 2 ** 10.")]).chains[0]
    assert chain.steps == ("First, 2**10 is 2 ** 10.",)


def test_clauses_are_the_steps_of_a_query():
    queries = ["SELECT a FROM t WHERE b = 1", "select t.a from t where 1 = b", "SELECT a FROM t WHERE b = 2"]
    graph = (
        Assessor(RequestView("Write the SQL."), ScoringSettings()).graph([*map(Sample, queries)]).to_json()
    )
    steps = [(node["text"], node["weight"]) for node in graph["nodes"] if node["kind"] == "step"]
    assert steps == [("SELECT a FROM t", 3), ("WHERE b = 1", 2), ("WHERE b = 2", 1)]


def test_an_assessor_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        own = assessor()
        found = own.assess([Sample(f"There are 3 boxes. The answer is {answer}.") for answer in (18, 18, 19)])
        assert found.support[0] > found.support[2]
        kept = weakref.ref(own)
        del own, found
        assert kept() is None
    finally:
        gc.enable()
