import asyncio
import itertools

from allroads.engine.telemetry import Observer
from tests.support import chain, user

BODY = {"model": "auto", "messages": user()}
ADAPTIVE = {"samples": {"min": 2, "max": 4}, "escalate": {"below": 0.6}}


class Log(Observer):
    """`decisions` as their clients are answered, and `final` ones once any audit has ended."""

    def __init__(self):
        self.decisions, self.final = [], asyncio.Queue()

    def ended(self, record):
        self.decisions.append(record)

    def closed(self, record):
        self.final.put_nowait(record)


def all_different():
    answers = itertools.count(100)
    return lambda _: chain(next(answers))
