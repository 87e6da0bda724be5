"""Small recordings whose figures can be worked out by hand."""

import json

from typer.testing import CliRunner

from allroads.cli import app
from allroads.offline.recording.format import RecordedRequest
from tests.support import chain


def reply(answer, model="small", **fields):
    """A call of 100 tokens."""
    return {"model": model, "text": chain(answer), "prompt_tokens": 40, "completion_tokens": 60, **fields}


def row(small, large=18, gold=18, number=0, **fields):
    return {
        "question": f"Question {number}: how many eggs are there?",
        "gold": gold,
        "small": [each if isinstance(each, dict) else reply(each) for each in small],
        "large": [large if isinstance(large, dict) else reply(large, "large")],
        **fields,
    }


def priced(**route):
    """A config in which a `reply` costs 160, 640 or 2,800 millionths of a dollar."""
    prices = {
        "small": {"input": 1, "output": 2},
        "middle": {"input": 4, "output": 8, "cached_input": 1},
        "large": {"input": 10, "output": 40},
    }
    return {
        "models": {name: {"model": name, "price": price} for name, price in prices.items()},
        "routes": {"auto": {"sample": ["small"], "ladder": ["middle"], "escalate_to": "large", **route}},
    }


def parsed(rows):
    return [RecordedRequest.model_validate(each) for each in rows]


def write(path, rows):
    path.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
