"""How well `support` tells good replies from bad, on recordings of whole requests whose replies are labelled.

python benchmarks/support.py RECORDINGS/traffic/{tools,sql,code,rag,bios,trivia}.jsonl.gz

The comparers were developed on the even rows, so the odd ones are those to report.
"""

import argparse
import gzip
import json
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median

import allroads
from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.text.sentences import sentences
from allroads.offline.statistics import auroc

NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
NLI_SENTENCES = 8
GOOD = 0.5


def message(reply):
    return {"role": "assistant", "content": reply["text"], "tool_calls": reply.get("tool_calls")}


def entailed(row):
    """The mean chance that another reply entails one of the first reply's opening sentences."""
    first, *others = (reply["text"] for reply in row["small"])
    pairs = [(other, claim) for claim in sentences(first)[:NLI_SENTENCES] for other in others]
    return fmean(encoders.entailment(pairs, NLI_MODEL) or [0])


def measure(rows, with_nli):
    good, support, seconds, kinds = [], [], [], Counter()
    for row in rows:
        started = time.process_time()
        result = allroads.score(request=row["request"], samples=[*map(message, row["small"])])
        seconds.append(time.process_time() - started)
        good.append([reply["quality"] >= GOOD for reply in row["small"]])
        support.append(result["support"])
        kinds[result["compared_as"]] += 1
    first_good, first_support = [each[0] for each in good], [each[0] for each in support]
    figures = {
        "every sample": 100
        * auroc([x for each in good for x in each], [x for each in support for x in each]),
        "first sample": 100 * auroc(first_good, first_support),
        "median ms": 1000 * median(seconds),
    }
    if with_nli:
        started = time.process_time()
        by_nli = [entailed(row) for row in rows]
        figures["first by NLI"] = 100 * auroc(first_good, by_nli)
        figures["first by both"] = 100 * auroc(
            first_good, [*map(fmean, zip(first_support, by_nli, strict=True))]
        )
        figures["NLI ms"] = 1000 * (time.process_time() - started) / len(rows)
    return figures, kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--rows", choices=["odd", "even"], default="odd")
    parser.add_argument("--nli", type=int, metavar="N", help="measure an NLI model too, on the first N rows")
    options = parser.parse_args()
    table = []
    for path in options.recordings:
        with gzip.open(path, "rt") as lines:
            rows = [json.loads(line) for line in lines][options.rows == "odd" :: 2][: options.nli]
        figures, kinds = measure(rows, bool(options.nli))
        table.append(figures)
        shown = ", ".join(f"{name} {figure:.1f}" for name, figure in figures.items())
        print(f"{path.name}: {len(rows)} rows, {shown}; compared as {dict(kinds.most_common())}", flush=True)
    print("mean: " + ", ".join(f"{name} {fmean(row[name] for row in table):.1f}" for name in table[0]))


if __name__ == "__main__":
    main()
