"""Makes up values that resemble the ones seen for a parameter, or that fit its type hint."""

import ast
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from allroads.checks.python.syntax import literal, parse_expression

_MAX_LENGTH = 12
_SAMPLES: dict[str, list[Any]] = {
    "int": [3, 10, 1, 7, 0, 24],
    "float": [2.5, 0.5, 10.0, 7.25],
    "bool": [True, False],
    "str": ["hello world", "Level", "abba", "One, two 3!", "a"],
    "None": [None],
}
_CONTAINERS: dict[str, type] = {"list": list, "sequence": list, "iterable": list, "tuple": tuple, "set": set}
_CHARACTER_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


@dataclass(frozen=True, slots=True)
class Scope:
    """What the request allows beyond the values that it shows, and the constants worth trying."""

    negatives: bool = False
    edges: bool = False
    """Zero and empty values."""
    keeps_sorted: bool = False
    keeps_distinct: bool = False
    numbers: Sequence[int] = ()
    strings: Sequence[str] = ()


class Domain:
    """The values that one parameter, or the items of one, may plausibly take."""

    def __init__(self, seen: Sequence[Any], scope: Scope, random: Random) -> None:
        self._seen, self._scope, self._random = seen, scope, random
        numbers = [each for each in seen if type(each) in (int, float) and abs(each) < math.inf]
        self._low, self._high = min(numbers, default=1), max(numbers, default=1)
        self._floor = -math.inf if self._low < 0 or scope.negatives else 0 if scope.edges else min(self._low, 1)
        texts = [each for each in seen if isinstance(each, str)]
        self._alphabet = _alphabet("".join(texts))
        self._words = [word for text in texts for word in text.split(" ")]
        self._is_character = bool(texts) and all(len(text) == 1 for text in texts)
        self._fitting = [each for each in scope.strings if set(each) <= set(self._alphabet) or len(each) == 1]
        groups = [_items(each) for each in seen if isinstance(each, list | tuple | set | dict)]
        self._min_length = 0 if scope.edges else min([1, *map(len, [*groups, *texts])])
        items = [item for group in groups for item in group]
        self._items = Domain(items[:200], scope, random) if items else None
        self._columns = [Domain(column, scope, random) for column in _columns(seen, groups)]
        self._is_sorted = scope.keeps_sorted and all(group == _sorted(group) for group in groups)
        self._is_distinct = scope.keeps_distinct and all(group == _distinct(group) for group in groups)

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
        top = int(min(max(2 * self._high, 12), 10_000))
        options = [
            value + random.choice((-2, -1, 1, 2)),
            random.randint(0, 6),
            random.randint(0, 20),
            random.randint(0, top),
            random.choice((-value, 2 * value, -random.randint(1, top))),
            random.choice(self._scope.numbers or (10,)) + random.choice((-1, 0, 0, 1)),
        ]
        number = random.choice([each for each in options if each >= self._floor] or [value])
        return number if isinstance(value, int) else round(number + random.choice((0.0, 0.5, 0.25, 0.7)), 6)

    def _text(self, value: str) -> str:
        random = self._random
        if self._is_character:
            return random.choice(self._alphabet)
        if not self._alphabet:
            return random.choice(_SAMPLES["str"])  # type: ignore[no-any-return]
        if " " in value and random.random() < 0.4:
            return " ".join(self._edit(value.split(" "), random.choice(self._words)))
        pieces = [random.choice(self._alphabet), random.choice(self._alphabet + value * 3)]
        if self._fitting:
            pieces.append(random.choice(self._fitting))
        return "".join(self._edit(list(value), random.choice(pieces)))

    def _group(self, items: list[Any]) -> list[Any]:
        random = self._random
        if self._columns and len(items) == len(self._columns):
            place = random.randrange(len(items))
            return [*items[:place], self._columns[place].vary(items[place]), *items[place + 1 :]]
        if self._items is None:
            return items
        chance = random.random()
        if chance < 0.2:
            items = [self._items.draw() for _ in range(random.randint(self._min_length, 7))]
        elif chance < 0.45 and items:
            place = random.randrange(len(items))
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
            random.choice((items[::-1], random.sample(items, len(items)), before + before[::-1])),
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
        case ast.Subscript(ast.Name(name) | ast.Attribute(attr=name), inner):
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


def _alphabet(seen: str) -> str:
    """Return the characters seen, and the rest of each class of which several were seen."""
    characters = set(seen)
    for members in _CHARACTER_CLASSES:
        if len(characters.intersection(members)) > 2:
            characters.update(members)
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
    return list({repr(item): item for item in items}.values())
