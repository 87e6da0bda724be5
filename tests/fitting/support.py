"""Made-up recordings whose reasoning is or is not informative, and a policy fitted to a fixed plan."""

import random

import numpy as np

from allroads.fitting.dataset import Dataset, PricesAndRoles
from allroads.fitting.estimators import fit_policy
from allroads.fitting.simulate import PlanSimulator
from allroads.fitting.split import TrainingSplit
from allroads.offline.tuning.cases import read_case
from allroads.policy.settings import PolicySettings
from tests.offline.support import reply, row


def split_votes(count, *, is_informative, seed=0):
    """Five samples vote 2, 2 and 1, and one of the two pairs is right.

    One pair shares its steps, and two of them with the lone sample. If the reasoning is informative, that
    pair is the right one. Otherwise the steps are dealt out at random, and a coin decides.
    """
    rng, rows = random.Random(seed), []

    def sample(values, answer):
        verb = rng.choice(["holds", "contains"])
        steps = [f"{n}. The next crate in the old barn {verb} {v} eggs." for n, v in enumerate(values, 1)]
        return reply(answer, text="\n".join([*steps, f"The answer is {answer}."]))

    for number in range(count):
        a, b, c, *rest = rng.sample(range(1000, 9000), 13)
        linked, unlinked, lone = rest[:3]
        chains = [[a, b, c], [a, b, c], [a, rest[3], c], rest[4:7], rest[7:]]
        if not is_informative:
            rng.shuffle(chains)
        small = list(map(sample, chains, [linked, linked, lone, unlinked, unlinked]))
        rng.shuffle(small)
        gold = linked if is_informative or rng.random() < 0.5 else unlinked
        rows.append(row(small, gold, gold, number))
    return rows


def cases_of(recording, **settings):
    return [read_case(each, PolicySettings(**settings))[0] for each in recording.rows]


def simulator_for(recording, plan, training_cases, ladder=(), open_ended="check"):
    """With estimates that are fitted to the first `training_cases` requests."""
    setup = PricesAndRoles(recording.prices, recording.large_price, ladder, open_ended)
    dataset = Dataset(cases_of(recording, open_ended=open_ended), setup)
    split = TrainingSplit.of(dataset, np.arange(len(dataset.cases)) < training_cases, {})
    return PlanSimulator(split, fit_policy(split, plan.reachable_call_sets(dataset), plan.checked))
