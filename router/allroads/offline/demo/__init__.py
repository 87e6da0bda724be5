"""A small recording, for trying allroads with no model or key. `sample/README.md` says how it was made."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("sample")
RECORDING = SAMPLE / "sample-recording.jsonl"
CONFIG = SAMPLE / "example-prices.yaml"
