"""The time and memory that `allroads record` takes to sample a large log.

python benchmarks/log_speed.py --megabytes 10 1000

It writes a LiteLLM log of each size to a temporary folder and makes a dry run. Times include starting up.
"""

import argparse
import json
import tempfile
from pathlib import Path

from processes import measure_command

PRICE = {"input": 1, "output": 1}
CONFIG = {
    "models": {name: {"model": f"openai/{name}", "price": PRICE} for name in ("small", "large")},
    "routes": {"auto": {"sample": "small", "escalate_to": "large"}},
}


def payload(number: int) -> str:
    """One line of a LiteLLM log, of about 4 KB."""
    messages = [
        {"role": "system", "content": "Answer from the timetable. " + "A ferry leaves on the hour. " * 80},
        {"role": "user", "content": f"When does ferry {number} leave?"},
    ]
    choice = {"message": {"content": "It leaves on the hour. " * 20}, "finish_reason": "stop"}
    row = {
        "id": str(number),
        "call_type": "acompletion",
        "model": "openai/large",
        "request_tags": [f"app-{number % 5}"],
        "metadata": {f"field_{index}": index for index in range(60)},
        "messages": messages,
        "model_parameters": {"temperature": 0.2},
        "response": {"choices": [choice], "usage": {"prompt_tokens": 600, "completion_tokens": 120}},
    }
    return json.dumps(row) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 1000])
    for size in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as folder:
            log, config = Path(folder, "log.jsonl"), Path(folder, "config.yaml")
            config.write_text(json.dumps(CONFIG))
            rows = size * 10**6 // len(payload(0))
            with log.open("w") as file:
                file.writelines(map(payload, range(rows)))
            options = [f"--config={config}", f"--output={folder}/recording.jsonl", "--dry-run"]
            seconds, peak = measure_command("record", str(log), *options)
        print(f"{size:>6,} MB, {rows:,} rows: {seconds:.1f} s of CPU, {peak:.0f} MB at most", flush=True)


if __name__ == "__main__":
    main()
