"""Finding decisions. A database sifts its stored text roughly, and the verdict on a record is made here."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import orjson

from allroads.schema import Json
from allroads.state.database import Database, LogFilter, Position
from allroads.state.decision_log.records import TESTS, Flag
from allroads.state.decision_log.version1 import upgraded, with_audit

SEARCH_SECONDS = 1.0
"""A search then gives what it has found, and where to go on from."""
_TERM = re.compile(r'"([^"]+)"|(\S+)')
_NAMES = ("id", "route", "client", "tag", "served_by", "reason", "error")


@dataclass(frozen=True, slots=True, kw_only=True)
class LogQuery:
    """A decision must meet all that is given."""

    route: str | None = None
    client: str | None = None
    action: str | None = None
    tag: str | None = None
    policy_id: str | None = None
    flag: Flag | None = None
    words: str = ""
    """Each in any case, or as a phrase in double quotes. A whole id finds its decision, whatever the rest."""
    since: float = 0
    _terms: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._terms.extend(phrase or word for phrase, word in _TERM.findall(self.words.lower()))

    @property
    def sieve(self) -> LogFilter:
        pieces = [[_spelled({name: value})] for name, value in self._given("tag", "policy_id").items()]
        if self.flag:
            pieces.append([_spelled({name: value}) for name, value in TESTS[self.flag].signs])
        pieces += [[_spelled(_longest_plain_part(term))] for term in self._terms]
        columns = self._given("route", "client", "action")
        return LogFilter(columns, [each for each in pieces if any(each)], self.since)

    def finds(self, decision: Json) -> bool:
        if any(decision[name] != value for name, value in self._given("tag", "policy_id").items()):
            return False
        if self.flag and not TESTS[self.flag].holds(decision):
            return False
        text = "\n".join(filter(None, _texts(decision))).lower() if self._terms else ""
        return all(term in text for term in self._terms)

    def _given(self, *names: str) -> dict[str, str]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class SearchPage(NamedTuple):
    decisions: list[Json]
    """Newest first, each with its `feedback`."""
    rest: Position | None
    """Where to go on from. None if there is nothing more."""


def find(database: Database, search: LogQuery, limit: int, before: Position | None) -> SearchPage:
    if (words := search.words.strip()) and (named := database.decision(words)):
        return SearchPage([upgraded(named)], None)
    sieve, deadline = search.sieve, time.monotonic() + SEARCH_SECONDS
    found: list[Json] = []
    while True:
        # One more than is wanted tells whether there is a next page.
        records, before = database.sift(sieve, before, limit + 1)
        found += filter(search.finds, (upgraded(with_audit(database, each)) for each in records))
        if len(found) > limit:
            last = found[limit - 1]
            return SearchPage(found[:limit], Position(last["time"], last["id"]))
        if before is None or time.monotonic() >= deadline:
            return SearchPage(found, before)


def _texts(decision: Json) -> Iterator[str | None]:
    yield from (decision[name] for name in _NAMES)
    text = decision["text"] or {}
    yield from (text.get(name) for name in ("question", "reply", "error"))
    yield from (message["content"] for message in (text.get("request") or {}).get("messages", ()))
    yield from (sample["text"] for sample in text.get("samples", ()))


def _longest_plain_part(term: str) -> str:
    """The databases know the cases of ASCII letters only."""
    runs = groupby(term, lambda char: char != "\0" and (char.isascii() or char == char.upper()))
    return max(("".join(run) for is_plain, run in runs if is_plain), key=len, default="")


def _spelled(value: object) -> str:
    """As it stands within a stored record."""
    return orjson.dumps(value)[1:-1].lower().decode()
