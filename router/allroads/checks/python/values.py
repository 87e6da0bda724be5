"""Makes up values that resemble the ones seen for a parameter, or that fit its type hint."""

import ast
import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any, TypeVar

from allroads.checks.python.syntax import literal, parse_expression, source_of

Item = TypeVar("Item")

_MAX_LENGTH = 12
_SAMPLES: dict[str, list[Any]] = {
    "int": [3, 10, 1, 7, 0, 24],
    "float": [2.5, 0.5, 10.0, 7.25],
    "bool": [True, False],
    "str": ["hello world", "Level", "abba", "One, two 3!", "a"],
    "None": [None],
}
_CONTAINERS: dict[str, type] = {"list": list, "sequence": list, "iterable": list, "tuple": tuple, "set": set}
_SENTENCE = re.compile(r"[A-Z][a-z]* [a-z]+ [a-z]")
_FORMATTED = re.compile(r"\d[-/:.,] ?\d")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d/\d\d/\d{4}")
_CHARACTER_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


@dataclass(frozen=True, slots=True)
class Scope:
    """What the request allows beyond the values that it shows, and the constants worth trying."""

    negatives: bool = False
    negative_items: bool = False
    """Negative numbers in a collection. A number on its own is often a count, and so less likely to be."""
    edges: bool = False
    """Zero and empty values."""
    keeps_sorted: bool = False
    keeps_distinct: bool = False
    keeps_lengths: bool = False
    keeps_form: bool = False
    """A date is always written in full."""
    is_wide: bool = False
    """Values may stray further from those seen, to reach code that nearer ones did not."""
    numbers: Sequence[float] = ()
    strings: Sequence[str] = ()


class Chooser(Random):
    """Makes the same choices in every version of Python, and faster than its base class."""

    def choice(self, options: Sequence[Item]) -> Item:  # type: ignore[override]
        return options[int(self.random() * len(options))]

    def randint(self, low: int, high: int) -> int:
        return low + int(self.random() * (high - low + 1))


class Domain:
    """The values that one parameter, or the items of one, may plausibly take."""

    def __init__(self, seen: Sequence[Any], scope: Scope, random: Random) -> None:
        self._seen, self._scope, self._random = seen, scope, random
        numbers = [each for each in seen if type(each) in (int, float) and abs(each) < math.inf]
        self._low, self._high = min(numbers, default=1), max(numbers, default=1)
        self._floor = (
            -math.inf if self._low < 0 or scope.negatives else 0 if scope.edges else min(self._low, 1)
        )
        texts = [each for each in seen if isinstance(each, str)]
        self._alphabet = _alphabet("".join(texts), scope.is_wide)
        self._marks = [each for each in self._alphabet if each in ",.!?"]
        self._words = [word for text in texts for word in text.split(" ")]
        self._is_character = bool(texts) and all(len(text) == 1 for text in texts)
        self._fitting = [each for each in scope.strings if len(each) == 1 or set(each) <= set(self._alphabet)]
        if scope.is_wide:
            self._fitting = [*scope.strings, *"".join(scope.strings), "7", "42", "Ab"]
        groups = [_items(each) for each in seen if isinstance(each, list | tuple | set | dict)]
        self._min_length = 0 if scope.edges else min([1, *map(len, [*groups, *texts])])
        self._groups = groups
        self._is_sorted = scope.keeps_sorted and all(group == _sorted(group) for group in groups)
        self._is_distinct = scope.keeps_distinct and all(group == _distinct(group) for group in groups)

    @cached_property
    def _items(self) -> "Domain | None":
        items = [item for group in self._groups for item in group]
        scope = replace(self._scope, negatives=self._scope.negatives or self._scope.negative_items)
        return Domain(items[:200], scope, self._random) if items else None

    @cached_property
    def _columns(self) -> "list[Domain]":
        return [Domain(column, self._scope, self._random) for column in _columns(self._seen, self._groups)]

    def draw(self) -> Any:
        """Return a value that was seen, or a variation of one."""
        value = self._random.choice(self._seen)
        return self.vary(value) if self._random.random() < 0.6 else value

    def vary(self, value: Any) -> Any:
        """Return a changed copy of a value, of the same type."""
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return self._number(value)
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list | tuple | set | dict):
            try:
                return type(value)(self._group(_items(value)))
            except (TypeError, ValueError):
                return value
        return value

    def _number(self, value: float) -> float:
        random = self._random
        chance, top = random.random(), int(min(max(2 * self._high, 12), 10_000))
        number: float
        if chance < 0.25 and self._scope.numbers:
            number = random.choice(self._scope.numbers) + random.choice((-1, 0, 0, 1))
        elif chance < 0.45:
            number = value + random.choice((-2, -1, 1, 2))
        elif chance < 0.6:
            number = random.choice((-value, 2 * value, -random.randint(1, top), self._low))
        else:
            number = random.randint(0, random.choice((4, 9, 20, top, 100 if self._scope.is_wide else top)))
        if number < self._floor:
            number = max(-number, 1)
        if isinstance(value, int):
            return int(number)
        return round(number + random.choice((0.0, 0.0, 0.5, 0.25, 0.1, 0.7)), 6)

    def _text(self, value: str) -> str:
        random = self._random
        if not self._alphabet:
            return str(random.choice(_SAMPLES["str"]))
        chance = random.random()
        if self._is_character:
            return random.choice(self._fitting if self._fitting and chance < 0.2 else self._alphabet)
        keeps_form = self._scope.keeps_form and not self._scope.is_wide and _DATE.fullmatch(value)
        if chance < 0.1 and self._fitting and not keeps_form:
            return random.choice(self._fitting)
        # Text such as a date keeps its form if only the digits change.
        if keeps_form or (chance < 0.8 and _FORMATTED.search(value)):
            return re.sub(
                r"\d\b", lambda d: str(random.randint(0, 9)) if random.random() < 0.4 else d[0], value
            )
        if chance < 0.45 and " " in value:
            word = random.choice(self._words)
            word += random.choice(self._marks) if self._marks and chance < 0.25 else ""
            return " ".join(self._edit(value.split(" "), word))
        if chance > 0.9 and self._scope.is_wide:
            return (value[: random.randint(1, 3)] * random.randint(1, 4)) or value
        pieces = random.choice((self._alphabet, value or self._alphabet, self._fitting or self._alphabet))
        return "".join(self._edit(list(value), random.choice(pieces)))

    def _group(self, items: list[Any]) -> list[Any]:
        random = self._random
        if self._columns and len(items) == len(self._columns):
            place = random.randint(0, len(items) - 1)
            return [*items[:place], self._columns[place].vary(items[place]), *items[place + 1 :]]
        if self._items is None:
            return items
        chance = random.random()
        if chance < 0.2:
            length = random.randint(self._min_length, 7)
            if chance < 0.05 and self._scope.is_wide and self._scope.numbers:
                length = int(min(abs(random.choice(self._scope.numbers)) + 1, 40))
            items = [self._items.draw() for _ in range(length)]
        elif chance < 0.27 and self._scope.negative_items and all(type(e) in (int, float) for e in items):
            items = [0 - each for each in items]
        elif chance < 0.5 and items:
            place = random.randint(0, len(items) - 1)
            items = [*items[:place], self._items.vary(items[place]), *items[place + 1 :]]
        else:
            items = self._edit(items, self._items.draw())
        items = _distinct(items) if self._is_distinct else items
        return _sorted(items) if self._is_sorted else items

    def _edit(self, items: list[Any], new: Any) -> list[Any]:
        """Insert, replace, remove, repeat or reorder some of the items."""
        random = self._random
        place = random.randint(0, len(items))
        before, after = items[:place], items[place:]
        options = [
            [*before, new, *after],
            [*before, new, *after[1:]],
            [*before, *after[1:]],
            [*before, *after[:1], *after],
            random.choice(([new, *items], [*items, new])),
            random.choice((before, after, [new], after + before)),
            random.choice((items[::-1], sorted(items, key=lambda _: random.random()), before + before[::-1])),
        ]
        longest = max(len(items) + 1, _MAX_LENGTH)
        return random.choice([each for each in options if self._min_length <= len(each) <= longest])


def samples_of(hint: ast.expr | None) -> list[Any]:
    """Return a few values of the hinted type, or none if it is not a plain one."""
    match hint:
        case ast.Constant(str(text)):
            return samples_of(parse_expression(text))
        case ast.Constant(None):
            return [None]
        case ast.Name(name):
            return _SAMPLES.get(name, [])
        case ast.BinOp(left, ast.BitOr(), right):
            return _mixed([samples_of(left), samples_of(right)])
        case ast.Subscript(ast.Name(name) | ast.Attribute(attr=name), inner) if (
            ast.unparse(hint).count("[") < 5
        ):
            return _samples_of_generic(name.lower(), inner.elts if isinstance(inner, ast.Tuple) else [inner])
    return []


def _samples_of_generic(name: str, parameters: list[ast.expr]) -> list[Any]:
    if name == "literal":
        return [each.value for each in parameters if isinstance(each, ast.Constant)]
    parts = [samples_of(each) for each in parameters if literal(each) is not ...]
    if not parts or not all(parts):
        return []
    if name in ("union", "optional"):
        return _mixed(parts + [[None]] * (name == "optional"))
    if name == "tuple" and len(parts) == len(parameters):
        return list(zip(*parts, strict=False))
    items = list(zip(*parts, strict=False)) if name in ("dict", "mapping") else parts[0]
    container = dict if name in ("dict", "mapping") else _CONTAINERS.get(name)
    try:
        return [container(each) for each in (items[:3], items[::-1], items[:1] * 2)] if container else []
    except (TypeError, ValueError):
        return []


def _mixed(parts: list[list[Any]]) -> list[Any]:
    return [each for part in parts for each in part[:3]] if all(parts) else []


def _alphabet(seen: str, is_wide: bool) -> str:
    """Return the characters seen, and the rest of each class of which several were seen."""
    characters = set(seen)
    for members in _CHARACTER_CLASSES:
        if len(characters.intersection(members)) > (0 if is_wide else 2):
            characters.update(members)
    # Sentences have punctuation, even where the ones shown do not.
    if _SENTENCE.search(seen):
        characters.update(",.")
    return "".join(sorted(characters))


def _columns(seen: Sequence[Any], groups: list[list[Any]]) -> list[list[Any]]:
    """Return the values at each position, if these are records, such as pairs, whose length is fixed."""
    if len({len(group) for group in groups}) != 1 or any(isinstance(each, dict | set) for each in seen):
        return []
    is_mixed = len({type(item) for item in groups[0]}) > 1
    is_tuple = all(isinstance(each, tuple) for each in seen)
    is_record = len(groups) > 1 and (len(groups[0]) == 2 or (len(groups[0]) < 5 and is_tuple and is_mixed))
    return [list(column) for column in zip(*groups, strict=True)] if is_record else []


def _items(group: Any) -> list[Any]:
    if isinstance(group, set):
        return sorted(group, key=repr)
    return list(group.items() if isinstance(group, dict) else group)


def _sorted(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return items


def _distinct(items: list[Any]) -> list[Any]:
    return list({source_of(item): item for item in items}.values())
