"""`allroads demo`: a small recording with which to try allroads without a model or a key.

`server` prepares it for serving, and `sample/README.md` says how it was made.
"""

from pathlib import Path

SAMPLE = Path(__file__).with_name("sample")
RECORDING = SAMPLE / "sample-recording.jsonl"
CONFIG = SAMPLE / "example-prices.yaml"
