"""The tables and the plot of docs/results.md.

python benchmarks/policies.py REPLAY_BENCH.py RECORDINGS/exams.jsonl.gz ... --work FOLDER --plot FILE.svg

Each policy is tuned on one half of a recording and measured on the other by the replay bench, which runs
`allroads serve` and grades and prices by its own rules. That is done both ways round, and the halves are
pooled. The shipped fused weights were fitted to the public recordings, so tuning here starts from weights
fitted to the other recordings given. Finished steps are kept in the work folder: empty it to measure afresh.
"""

import argparse
import functools
import importlib.util
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

import numpy as np
from policy_plot import Panel, draw

from allroads.evaluation import statistics
from allroads.evaluation.replay import Replayed, replay
from allroads.policy.loading import load_policy
from allroads.policy.settings import PolicySettings
from allroads.recording.format import Row
from allroads.recording.marking import Marking
from allroads.tuning import fused

ALLROADS = [sys.executable, "-m", "allroads"]
UNTUNED = {name: load_policy(name, Path()) for name in ("thrifty", "balanced", "careful")} | {
    "ten-lexical-15": PolicySettings.model_validate(
        {"samples": {"min": 10, "max": 10}, "matcher": "lexical", "escalate": {"lowest_percent": 15}}
    )
}
RECIPE = "all_samples_lowest_15_percent"
BASELINES = {
    "best_small_alone": "Best small model, once",
    "always_large": "Always large",
    RECIPE: "The recipe",
    "oracle_one_sample": "Oracle",
}
# At low price ratios, half the recipe's cost is about that of always-large, which needs no policy.
HIGHEST_BUDGET = 60.0
PLOTTED_RATIO = 20
PRICE_FACTORS = (8, 2, 1.4, 1, 0.7, 0.4, 0.15)

Figures = dict[str, Any]


class Recording:
    def __init__(self, path: Path, bench: ModuleType, work: Path) -> None:
        self.name = path.name.partition(".")[0]
        self.others: list[Recording] = []
        self._bench, self._work = bench, work
        self._lines = bench.read(path)
        self._rows = [Row.model_validate(line) for line in self._lines]
        middle = len(self._lines) // 2
        self._halves = slice(middle), slice(middle, None)
        self.baselines = functools.cache(lambda ratio: bench.baselines(self._lines, ratio))

    def budget(self, ratio: float) -> float:
        return float(min(self.baselines(ratio)[RECIPE]["cost"] / 2, HIGHEST_BUDGET))

    def coin_toss(self, ratio: float, cost: float) -> float:
        return float(self._bench.random_split(self.baselines(ratio), cost))

    def tuned(self, ratio: float, budget: float) -> Figures:
        """The pooled figures of the bench, of `eval`'s replay, and of `tune`'s own cross-validation."""

        def measure() -> Figures:
            policies = [self._tune(half, ratio, budget) for half in (1, 0)]
            measured = [
                self._bench.measure(self._lines[own], str(policy), ratio, " ".join(ALLROADS))
                for own, policy in zip(self._halves, policies, strict=True)
            ]
            promised = [json.loads(policy.with_suffix(".json").read_text())["policy"] for policy in policies]
            replayed = self._replay([load_policy(str(policy), Path()) for policy in policies])
            large = [sum(row.tokens(row.large[0]) for row in self._rows[own]) for own in self._halves]
            sizes = [len(self._rows[own]) for own in self._halves]
            return {
                **{
                    key: fmean([each[key] for each in measured], sizes)
                    for key in ("accuracy", "escalated_percent", "samples_per_request")
                },
                "cost": fmean([each["cost"] for each in measured], large),
                "errors": sum(each["errors"] for each in measured),
                "predicted": self._point(replayed, ratio),
                "promised": {
                    key: 100 * fmean(each[key]["value"] for each in promised) for key in ("accuracy", "cost")
                },
                **self._calibration(replayed),
            }

        return self._kept(f"measured-{ratio:g}-{budget:g}", measure)

    def untuned(self, name: str, ratios: Sequence[float]) -> Figures:
        def measure() -> Figures:
            replayed = replay(self._rows, UNTUNED[name])
            return {"points": [self._point(replayed, ratio) for ratio in ratios]}

        return self._kept(f"{name}-" + "-".join(f"{ratio:g}" for ratio in ratios), measure)

    def frontier(self, ratio: float) -> Figures:
        """The two tuned policies on the halves that they never saw, at other prices and with no budget."""

        def at(policy: PolicySettings, factor: float) -> PolicySettings:
            assert policy.tuned
            tuning = policy.tuned.model_copy(update={"price": policy.tuned.price * factor, "hold": None})
            return policy.model_copy(update={"tuned": tuning})

        def measure() -> Figures:
            policies = [
                load_policy(str(self._tune(half, ratio, self.budget(ratio))), Path()) for half in (1, 0)
            ]
            runs = (self._replay([at(policy, factor) for policy in policies]) for factor in PRICE_FACTORS)
            return {"points": [self._point(replayed, ratio) for replayed in runs]}

        return self._kept(f"frontier-{ratio:g}", measure)

    @functools.cached_property
    def sample_sets(self) -> list[fused.SampleSet]:
        return list(fused.sample_sets(self._rows))

    def _tune(self, half: int, ratio: float, budget: float) -> Path:
        def fit() -> Figures:
            return {
                "weights": fused.fit_recordings([other.sample_sets for other in self.others]).model_dump()
            }

        def tune() -> Figures:
            self._kept("base", fit)
            lines = self._path(f"half-{half}", ".jsonl")
            lines.write_text("".join(json.dumps(line) + "\n" for line in self._lines[self._halves[half]]))
            options = {
                "price-ratio": ratio,
                "max-cost": f"{budget}%",
                "base": self._path("base"),
                "output": policy,
            }
            command = [*ALLROADS, "tune", str(lines), "--json", *(f"--{k}={v}" for k, v in options.items())]
            return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))

        step = f"tuned-{half}-{ratio:g}-{budget:g}"
        policy = self._path(step, ".yaml")
        self._kept(step, tune)
        return policy

    def _replay(self, policies: Sequence[PolicySettings]) -> list[Replayed]:
        parts = (replay(self._rows[own], policy) for own, policy in zip(self._halves, policies, strict=True))
        return [each for part in parts for each in part]

    def _point(self, replayed: Sequence[Replayed], ratio: float) -> Figures:
        right = [bool(r.reply and g.right(r.reply)) for r, g in zip(replayed, self._markings, strict=True)]
        spent = sum(each.small_tokens / ratio + each.large_tokens for each in replayed)
        return {
            "accuracy": 100 * fmean(right),
            "cost": 100 * spent / sum(r.tokens(r.large[0]) for r in self._rows),
        }

    def _calibration(self, replayed: Sequence[Replayed]) -> Figures:
        pairs = zip(replayed, self._markings, strict=True)
        scored = [(marking.right(each.leader), each.confidence) for each, marking in pairs if each.leader]
        truths, scores = np.array(scored).T
        as_promised = np.random.default_rng(0).random((1000, len(scores))) < scores
        return {
            "ece": 100 * float(statistics.ece(truths, scores)),
            "ece_by_chance": 100 * float(statistics.ece(as_promised, scores).mean()),
        }

    @functools.cached_property
    def _markings(self) -> list[Marking]:
        return [Marking(row) for row in self._rows]

    def _kept(self, step: str, work: Callable[[], Figures]) -> Figures:
        if not (path := self._path(step)).exists():
            print(f"{self.name}: {step}", file=sys.stderr)
            path.write_text(json.dumps(work()))
        return dict(json.loads(path.read_text()))

    def _path(self, step: str, suffix: str = ".json") -> Path:
        return self._work / f"{self.name}-{step}{suffix}"


def point(figures: Figures) -> str:
    return f"{figures['accuracy']:.1f} @ {figures['cost']:.1f}"


def print_table(title: str, recordings: Sequence[Recording], rows: dict[str, Iterable[str]]) -> None:
    lines = [[title, *(each.name for each in recordings)], ["---"] * (len(recordings) + 1)]
    lines += [[label, *cells] for label, cells in rows.items()]
    print(*("| " + " | ".join(line) + " |" for line in lines), "", sep="\n", flush=True)


def report(recordings: Sequence[Recording], ratio: float, ratios: Sequence[float]) -> None:
    tuned = [each.tuned(ratio, each.budget(ratio)) for each in recordings]
    gains = [
        t["accuracy"] - each.coin_toss(ratio, t["cost"]) for each, t in zip(recordings, tuned, strict=True)
    ]
    rows: dict[str, Iterable[str]] = {
        label: [point(each.baselines(ratio)[key]) for each in recordings] for key, label in BASELINES.items()
    }
    for name in UNTUNED:
        rows[f"`{name}`"] = [
            point(r.untuned(name, ratios)["points"][ratios.index(ratio)]) for r in recordings
        ]
    rows |= {
        "Budget": (f"{each.budget(ratio):.1f}" for each in recordings),
        "**Tuned**": (f"**{point(figures)}**" for figures in tuned),
        f"Over the coin toss (mean {fmean(gains):+.1f})": (f"{gain:+.1f}" for gain in gains),
    }
    print_table(f"Price ratio {ratio:g}", recordings, rows)
    details: dict[str, Iterable[str]] = {
        "Predicted by `eval`": (point(figures["predicted"]) for figures in tuned),
        "Cross-validated by `tune`": (point(figures["promised"]) for figures in tuned),
        "Samples a request": (f"{figures['samples_per_request']:.1f}" for figures in tuned),
        "Escalated %": (f"{figures['escalated_percent']:.0f}" for figures in tuned),
        "ECE %": (f"{figures['ece']:.1f}" for figures in tuned),
        "ECE % of a perfect score, by chance": (f"{figures['ece_by_chance']:.1f}" for figures in tuned),
        "Errors": (str(figures["errors"]) for figures in tuned),
    }
    print_table("Tuned", recordings, details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench", type=Path, help="replay_bench.py")
    parser.add_argument("recordings", type=Path, nargs="+", help="at least two")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--ratios", type=float, nargs="+", default=[20, 10, 5])
    parser.add_argument(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PERCENT"),
        help="another budget for one recording, at the first ratio",
    )
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    specification = importlib.util.spec_from_file_location("replay_bench", options.bench)
    if not (specification and specification.loader) or len(options.recordings) < 2:
        parser.error("give the bench script and at least two recordings")
    specification.loader.exec_module(bench := importlib.util.module_from_spec(specification))
    options.work.mkdir(parents=True, exist_ok=True)
    recordings = [Recording(path, bench, options.work.resolve()) for path in options.recordings]
    for recording in recordings:
        recording.others = [other for other in recordings if other is not recording]

    for name, budget in options.also:
        figures = next(each for each in recordings if each.name == name).tuned(
            options.ratios[0], float(budget)
        )
        print(f"{name} with a budget of {budget}: {point(figures)}\n", flush=True)
    for ratio in options.ratios:
        report(recordings, ratio, options.ratios)
    if options.plot:
        panels = [
            Panel(each.name, each.baselines(PLOTTED_RATIO), each.frontier(PLOTTED_RATIO)["points"])
            for each in recordings
        ]
        draw(panels, options.plot)


if __name__ == "__main__":
    main()
