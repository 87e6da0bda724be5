"""What the benchmarks on recordings share: prices, a config, and tuning on a part."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from allroads.offline.recording.check_results import with_check_results
from allroads.offline.recording.format import pool_of, read_recording
from allroads.offline.recording.pricing import PricedRecording
from allroads.prices import Price
from allroads.schema import Json

PRICE_RATIO = 20


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def priced_recording(path: Path) -> PricedRecording:
    """At the prices of a prices.json beside the recording, or else at a ratio of 20."""
    rows, listed = with_check_results(read_recording(path)), path.with_name("prices.json")
    if not listed.exists():
        return PricedRecording.by_ratio(rows, PRICE_RATIO)
    prices = {name: Price(**price) for name, price in json.loads(listed.read_text()).items()}
    cheap = {reply.model: prices[reply.model] for row in rows for reply in (*row.small, *row.middle)}
    return PricedRecording(rows, cheap, prices[rows[0].large[0].model])


def config_of(recording: PricedRecording, url: str = "http://recorded.invalid/v1") -> Json:
    large = recording.rows[0].large[0].model
    models = {
        name: {"model": name, "base_url": url, "price": price.model_dump(exclude_defaults=True)}
        for name, price in {**recording.prices, large: recording.large_price}.items()
    }
    route = {"sample": pool_of(recording.rows), "ladder": recording.ladder, "escalate_to": large}
    return {"models": models, "routes": {"auto": route}}


def tune(recording: PricedRecording, max_cost_percent: float, folder: Path, *options: str) -> Path:
    """Runs `allroads tune`, and gives the policy's file."""
    rows, config, policy = folder / "rows.jsonl", folder / "tuning.yaml", folder / "tuned.yaml"
    rows.write_text("".join(row.to_line() for row in recording.rows))
    config.write_text(json.dumps(config_of(recording)))
    policy.unlink(missing_ok=True)
    arguments = [rows, "--config", config, "--max-cost", f"{max_cost_percent}%", "--output", policy, *options]
    subprocess.run([sys.executable, "-m", "allroads", "tune", *arguments], check=True, stdout=subprocess.PIPE)
    return policy


def print_table(head: Sequence[str], *rows: Sequence[str]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
    print(*lines, "", sep="\n", flush=True)
