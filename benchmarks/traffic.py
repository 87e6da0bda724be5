"""Tuned policies on labelled traffic, against the best mix of single models.

python benchmarks/traffic.py TRAFFIC_BENCH.py RECORDINGS/traffic/{tools,sql,code,rag,bios,trivia}.jsonl.gz

Each policy is tuned on one half of a recording, and measured on the other by the traffic bench, which runs
`allroads serve` and labels and prices by its own rules. That is done both ways round, and averaged.
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

from allroads.config import Config
from allroads.evaluation.replay import replay
from allroads.policy.loading import load_policy
from allroads.recording.format import Row
from allroads.recording.lineup import Lineup
from allroads.recording.marking import Marking

ALLROADS = f"{sys.executable} -m allroads"

Figures = dict[str, float]


def one_way(bench: ModuleType, seen: list[Any], unseen: list[Any], target: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "tuned.yaml")
        bench.tune(seen, policy, "--max-cost", target / 100, command=ALLROADS)
        measured, baselines = bench.measure(unseen, str(policy), command=ALLROADS), bench.baselines(unseen)
        config = Config.model_validate(bench.config(unseen, "http://127.0.0.1:9/v1"))
        lineup = Lineup.by_route([*map(Row.model_validate, unseen)], config, config.routes["auto"])
        replayed = replay(lineup, load_policy(str(policy), Path()))
    pairs = list(zip(lineup.rows, replayed, strict=True))
    return {
        "quality": measured["quality"],
        "cost": measured["cost"],
        "large": baselines["alone"][unseen[0]["large"][0]["model"]]["quality"],
        "mix": bench.best_mix(baselines, target),
        "gain": measured["quality"] - bench.best_mix(baselines, target),
        "gain at own cost": measured["quality"] - bench.best_mix(baselines, measured["cost"]),
        "predicted quality": 100 * fmean(Marking(row).quality(r.reply) if r.reply else 0 for row, r in pairs),
        "predicted cost": 100
        * sum(r.usd for r in replayed)
        / sum(lineup.usd(r, r.large[0]) for r, _ in pairs),
    }


def both_ways(bench: ModuleType, path: Path, target: float) -> Figures:
    rows = bench.read(path)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    ways = one_way(bench, first, second, target), one_way(bench, second, first, target)
    print(path.name, target, json.dumps(ways), file=sys.stderr, flush=True)
    return {key: fmean(way[key] for way in ways) for key in ways[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench", type=Path, help="traffic_bench.py")
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument(
        "--targets", type=float, nargs="+", default=[30, 15], help="in percent of always-large"
    )
    options = parser.parse_args()
    sys.path.insert(0, str(options.bench.parent))
    bench = importlib.import_module(options.bench.stem)
    for target in options.targets:
        found = [both_ways(bench, path, target) for path in options.recordings]
        rows = {
            f"Cost target {target:g}": [path.name.partition(".")[0] for path in options.recordings],
            "---": ["---"] * len(found),
            "Always large": [f"{each['large']:.1f}" for each in found],
            "Best mix at the target": [f"{each['mix']:.1f}" for each in found],
            "**Tuned**": [f"**{each['quality']:.1f} @ {each['cost']:.1f}**" for each in found],
            "Predicted by `eval`": [
                f"{e['predicted quality']:.1f} @ {e['predicted cost']:.1f}" for e in found
            ],
        }
        for label, key in (
            ("Over the best mix", "gain"),
            ("Over the best mix at its own cost", "gain at own cost"),
        ):
            rows[f"{label} (mean {fmean(e[key] for e in found):+.2f})"] = [f"{e[key]:+.1f}" for e in found]
        print(
            *(f"| {' | '.join([label, *cells])} |" for label, cells in rows.items()), "", sep="\n", flush=True
        )


if __name__ == "__main__":
    main()
