"""The simulator, which `tune` searches with, must decide each request as the engine does."""

import random
from dataclasses import replace

import numpy as np
import pytest

from allroads.fitting.simulate import Qualities, WavePlan
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.engine import replay
from allroads.policy.settings import PolicySettings
from tests.fitting.support import simulator_for, split_votes
from tests.offline.support import parsed, reply
from tests.offline.tuning.support import recording

POOL = ("noise", "left", "right", "third")
TRAINING = 120
"""Only later cases are compared: on these the simulator uses leave-one-out priors, unlike the engine."""


def compare_with_engine(priced, simulator, plan, cost_weight, but=(), **settings):
    """Assert the same calls, action, reply and cost for each held-out request. Returns the paths taken."""
    dataset, paths = simulator.dataset, set()
    policy = PolicySettings(scorer="vote", tuned=simulator.tuning(plan, cost_weight, None), **settings)
    replayed = replay(replace(priced, rows=priced.rows[TRAINING:]), policy)
    cost = simulator.run(plan, cost_weight, Qualities.as_recorded(dataset)).cost
    final = {
        row: decision
        for decision in simulator.decisions(plan, cost_weight)
        if isinstance(decision.choice, str)
        for row in np.flatnonzero(decision.rows)
    }
    for row, engine in enumerate(replayed, TRAINING):
        if row in but:
            continue
        sources, action, _ = final[row]
        rungs = sum(source in dataset.setup.ladder for source in sources)
        path = len(sources) - rungs, bool(rungs), action == "reflect", action == "escalate"
        assert (engine.samples, engine.climbed, engine.reflected, engine.escalated) == path, row
        assert engine.usd / dataset.typical.large_call_usd == pytest.approx(cost[row], rel=1e-3), row
        paths.add(path)

        recorded, case = priced.rows[row], dataset.cases[row]
        if action == "escalate":
            assert engine.reply == recorded.large[0], row
            continue
        column = simulator.state(sources, plan.checked).best_column[row]
        # The simulator chooses an answer. Of the replies that give it, the engine serves the shortest.
        answer = dataset.answers[row, column]
        cheap = (*recorded.small, *recorded.middle)
        giving = [cheap[i] for i in case.reply_indexes(sources) if case.replies[i].answer == answer]
        assert engine.leader in giving, row
        assert engine.leader.completion_tokens == min(each.completion_tokens for each in giving), row
        assert engine.reply == (recorded.reflections["plain"] if action == "reflect" else engine.leader), row
    return paths


def at_full_length(rows):
    """Before any call the engine estimates the prompt from its text, so make that the recorded 40 tokens."""
    return parsed([each | {"question": each["question"].rjust(160, "-")} for each in rows])


@pytest.mark.parametrize("open_ended", ["check", "accept"])
def test_a_plan_with_a_ladder_self_checks_and_reflection_is_simulated_exactly(open_ended):
    rows, rng = recording(200, POOL, reflection_fixes=0.3), random.Random(0)
    for each in rows:
        each["reflections"]["plain"]["prompt_tokens"] = 300
        each["small"][1] |= {"p_true": rng.random(), "logprobs": {"mean": -rng.random(), "least": -2}}
        each["middle"] = [each["small"].pop()]
    for each in rows[::9]:
        each["small"][1] = reply(18, "left", text="Who can say?", p_true=0.5)
    for each in rows[::18]:
        each["small"][2] = reply(18, "right", text="Not I, for one.")
    priced = PricedRecording.by_ratio(at_full_length(rows), 20)
    priced = replace(priced, rows=at_full_length(rows), prices=dict.fromkeys(POOL, priced.prices["left"]))
    plan = WavePlan((("left",), ("noise", "right"), ("third",)), checked=("left",), skips=True)
    simulator = simulator_for(priced, plan, TRAINING, ["third"], open_ended)

    # The one known difference. Unless `open_ended` is "check", a case holds no answer for prose. But where
    # prose outnumbers a short answer, the engine does count it as an answer, and the policy may serve it.
    mixed = range(0, 200, 18) if open_ended == "accept" else ()
    paths = [
        compare_with_engine(priced, simulator, plan, w, mixed, open_ended=open_ended) for w in (0.02, 0.3, 1)
    ]
    assert len(set().union(*paths)) >= 4


def test_a_plan_that_reads_the_graph_is_simulated_exactly():
    priced = PricedRecording.by_ratio(at_full_length(split_votes(150, is_informative=True)), 20)
    plan = WavePlan((("small",) * 5,))
    simulator = simulator_for(priced, plan, TRAINING)

    assert "pathweight" in simulator.tuning(plan, 1, None).signals
    assert compare_with_engine(priced, simulator, plan, 0.5) == {(5, False, False, False)}
