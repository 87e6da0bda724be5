"""Chooses the inputs on which programs are compared.

They are variations of the calls that the request shows, or else of values that fit the type hints. A relation
that holds in every call shown, such as one argument being another's length, is kept, so that the inputs stay
within what the request allows. The choice depends only on the request and the set of programs.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from random import Random
from typing import Any

from allroads.checks.python.patterns import texts_matching
from allroads.checks.python.program import Entry, Program, Signature
from allroads.checks.python.syntax import literal
from allroads.checks.python.task import LiteralCall, Task
from allroads.checks.python.values import Chooser, Domain, Scope, samples_of

_CALLS = 48
_WIDE_CALLS = 120
_EDGE_CALLS = 8
_SEQUENCES = 24
_SEQUENCE_LENGTH = 24
_MAX_CALL_CHARS = 600
_TARGETED_CALLS = 32
_MAX_TEXT_CHARS = 300
_SPECIAL_VALUES: dict[str, Callable[[Any], Any]] = {
    r"(?<!non-)(?<!non )(?<!return an )(?<!returns an )(?-i:[Ee]mpty)\b": lambda v: (
        type(v)() if isinstance(v, list | tuple | str | dict) else v
    ),
    r"(?:is|are|by|be) (?:zero|0(?!\.?\d))": lambda v: type(v)() if type(v) in (int, float) else v,
    r"(?:is|(?:may|can|might|could) be) (?:None|null)\b": lambda v: None,
    r"(?:arbitrar|deep)\w* nest|any (?:depth|level)": lambda v: [*v, [v]] if type(v) is list else v,
    r"tabs?\b|newlines?\b|white ?space": lambda v: f"\t{v}\n" if _is_words(v) else v,
    r"punctuation|non-?(?:letter|alpha)": lambda v: f"{v[0]}, {v[1:]}!" if _is_words(v) else v,
}
"""The words with which a request brings up a special input, and how to turn an argument into it."""

Arguments = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Input:
    """The arguments of one call. For a class, also the methods to call next and the attributes to read."""

    arguments: str
    methods: tuple[str, ...] = ()
    is_required: bool = False
    """The request shows or describes this call, so it counts even if a program raises."""

    def case(self, entry: Entry) -> str:
        """Return the body of a function that makes the call in the sandbox."""
        if not entry.methods:
            return f" return _sandbox_call({entry.expression}, {self.arguments})"
        calls = ", ".join(f"lambda it: it.{each}" for each in self.methods)
        return f" return _sandbox_methods({entry.expression}({self.arguments}), [{calls}])"

    def wording(self, entry: Entry) -> str:
        return "; .".join([f"{entry.expression}({self.arguments})", *self.methods])


def inputs_for(entry: str, programs: Sequence[Program], task: Task, is_wide: bool) -> list[Input]:
    """Return inputs for a function or a class that all of these programs define. Wide ones stray further."""
    entries = [each.entries[entry] for each in programs]
    shown = max((each.shown_calls(entry, task) for each in programs), key=len)
    random, scope = Chooser(0), _scope(programs, task, bool(shown))
    tried = [call for program in programs for call in program.calls]
    names = {entry.name for entry in entries}
    seeds = _seeds(
        shown, [each for each in tried if each.name in names], [e.signature for e in entries], task
    )
    calls = _variations(seeds, scope, random, _CALLS)
    if is_wide:
        scope = replace(scope, is_wide=True, keeps_distinct=False)
        calls += _variations(seeds, scope, random, _WIDE_CALLS)
    methods = sorted({name for entry in entries for name, _ in entry.methods})
    if not methods:
        calls += _variations(seeds, replace(scope, edges=True), random, _EDGE_CALLS, only_edges=True)
        special = _special_calls(seeds, task)
        calls += [*special, *_targeted_calls(seeds, programs, scope, random)]
        required = {*special, *(each.arguments for each in shown)}
        return [Input(each, is_required=each in required) for each in dict.fromkeys(calls)]
    choices = []
    for method in methods:
        signatures = [each for entry in entries for name, each in entry.methods if name == method]
        own = [[call for call in source if call.name == method] for source in (task.calls, tried)]
        method_seeds = _seeds(own[0], own[1], signatures, task)
        variations = _variations([*method_seeds, *_with_common_keys(method_seeds)], scope, random, 4)
        choices += [[f"{method}({each})" for each in variations]] if variations else []
    attributes = sorted({name for each in entries for name in each.attributes if task.names(name)})
    return [
        Input(
            random.choice(calls[: random.choice((1, 8))]),
            (*map(random.choice, random.choices(choices, k=_SEQUENCE_LENGTH)), *attributes),
        )
        for _ in range(_SEQUENCES if calls and choices else 0)
    ]


def _special_calls(seeds: list[LiteralCall], task: Task) -> list[str]:
    """Return the first call with each argument in turn empty, zero or None, where the request says so."""
    changes = [change for words, change in _SPECIAL_VALUES.items() if task.says(words)]
    return [
        replace(seed, args=_with(seed.args, place, change(value))).arguments
        for seed in seeds[:1]
        for change in changes
        for place, value in enumerate(seed.args[:8])
    ]


def _targeted_calls(
    seeds: list[LiteralCall], programs: Sequence[Program], scope: Scope, random: Random
) -> list[str]:
    """Return the first call with the values that the programs' tables, conditions and patterns single out."""
    if not seeds:
        return []
    constants = {e for program in programs for e in program.constants if type(e) is int and 2 < e <= 1000}
    limits = {
        e for program in programs for e in program.boundaries if type(e) in (int, float) and 2 < e < 1e15
    }
    # After `n % 100`, a limit comes round again.
    repeated = {each + period for each in limits for period in constants & {60, 100, 1000}}
    near = sorted({each + step for each in limits for step in (-1, 0, 1)})
    patterns = sorted({each for program in programs for each in program.patterns})[:8]
    texts = [text for each in patterns for text in texts_matching(each, 24 // len(patterns), random)]
    uses = {name for program in programs for name in program.uses}
    changes_case = uses & {"lower", "upper", "casefold"}

    def values_for(old: object) -> Iterator[object]:
        if type(old) is float:
            yield from map(float, near)
        elif type(old) is int:
            yield from sorted({int(each) for each in (*constants, *repeated, *near)})
            # A number this large is seldom a count, so a far larger one is cheap to try.
            yield from (old * 101, old * 1001) if old >= 1000 and "range" not in uses else ()
        elif isinstance(old, str) and old:
            yield from texts
            yield from _with_numbers(old, [10, *map(int, near), *sorted(constants)][:_TARGETED_CALLS])
            if _is_words(old) and changes_case:
                yield from (old[0].swapcase() + old[1:], old.swapcase())
            if "len" in uses:
                yield from (_with_length(old, int(size)) for size in near if size <= _MAX_TEXT_CHARS)
        elif type(old) is list and old and _is_words(old[0]) and changes_case:
            yield [*old, old[0].swapcase()]

    first = seeds[0]
    relations = _relations([each.args for each in seeds if len(each.args) == len(first.args)], scope)
    rows = [_with(first.args, i, value) for i, old in enumerate(first.args[:8]) for value in values_for(old)]
    rows = [row for row in rows if relations.hold(row) and row == _with_lengths(row, relations.lengths)]
    return [replace(first, args=row).arguments for row in rows[:: len(rows) // _TARGETED_CALLS + 1]]


def _with_numbers(text: str, numbers: list[int]) -> Iterator[str]:
    """Yield a text such as a version or a time with each of its numbers in turn replaced."""
    if re.search(r"\d\.\d+\.\d|\d:\d", text):
        for found, number in product(list(re.finditer(r"\d+", text))[:8], numbers):
            yield f"{text[: found.start()]}{number}{text[found.end() :]}"


def _with_length(text: str, length: int) -> str:
    """Cut or lengthen a text in the middle, since its ends often have a meaning of their own."""
    repeated = text * length
    return repeated[: length // 2] + repeated[length // 2 - length :]


def _is_words(value: object) -> bool:
    return isinstance(value, str) and len(value) > 1 and value.lower() != value.upper()


def _with_common_keys(seeds: list[LiteralCall]) -> Iterator[LiteralCall]:
    """Yield calls whose first arguments all methods share, so that one finds what another has stored."""
    for seed in seeds[:1]:
        for key in (1, 2, 3, "a", "b", "c"):
            if seed.args and type(seed.args[0]) is type(key):
                yield replace(seed, args=_with(seed.args, 0, key))


def _with(row: Arguments, place: int, value: object) -> Arguments:
    return (*row[:place], value, *row[place + 1 :])


def _scope(programs: Sequence[Program], task: Task, has_calls: bool) -> Scope:
    constants = [each for program in programs for each in program.constants]
    constants += [int(word) for word in task.words if word.isdecimal() and len(word) < 6]
    boundaries = [each for program in programs for each in program.boundaries]
    # A large constant that is no boundary, such as a modulus, would only make programs run long.
    numbers = [each for each in constants if type(each) is int and 2 < each <= 100]
    numbers += [each for each in boundaries if type(each) in (int, float) and 0 < each < 1e15]
    may_be_negative = not task.says("positive|non-? ?negative|natural|digits")
    # With no call to go by, whatever fits the hints is allowed.
    is_open = task.specifies_errors or (may_be_negative and not has_calls)
    return Scope(
        negatives=is_open or task.says(r"(?<!non-)(?<!non )negative"),
        negative_items=may_be_negative,
        edges=is_open or task.says(r"(?<!non-)(?<!non )empty|non-?negative|zero"),
        keeps_sorted=task.says("sorted|ascending|increasing|binary search"),
        keeps_distinct=task.says("distinct|unique|permutation"),
        keeps_lengths=task.says(r"(?:same|equal)[- ](?:length|size)|element[- ]?wise|corresponding"),
        keeps_form=not task.specifies_errors and not task.says("(?:in)?valid|malformed|whether|check"),
        numbers=sorted(set(numbers)),
        strings=sorted({each for each in constants if isinstance(each, str) and 0 < len(each) <= 12}),
    )


def _seeds(
    shown: list[LiteralCall], tried: list[LiteralCall], signatures: list[Signature], task: Task
) -> list[LiteralCall]:
    """Return the calls to start from: the request's, or else those from hints and the replies' own usage."""
    seeds = shown or [*tried, *(call for each in signatures for call in _from_hints(each))]
    seeds = [
        each for each in seeds if len(each.arguments) <= _MAX_CALL_CHARS and "..." not in repr(each.args)
    ]
    if seeds:
        first, required = seeds[0], max(len(each.hints) for each in signatures)
        # Leaving optional arguments out tries their defaults.
        if all(each.defaults for each in signatures) and not first.keywords:
            seeds.insert(1, LiteralCall(first.name, first.args[:required]))
        for name, default in _untried_options(seeds, signatures, task).items():
            if not isinstance(default, int | float | str):
                return []
            seeds.insert(1, LiteralCall(first.name, (*first.args, default), (*first.keywords, name)))
    return list({each.arguments: each for each in seeds}.values())[:24]


def _untried_options(seeds: list[LiteralCall], signatures: list[Signature], task: Task) -> dict[str, Any]:
    """Return the default of each optional parameter that the request names, and no call gives."""
    return {
        name: literal(default)
        for each in signatures
        for name, default in each.defaults
        if name in task.words and not any(name in (*c.keywords, *each.names[: len(c.args)]) for c in seeds)
    }


def _from_hints(signature: Signature) -> Iterator[LiteralCall]:
    columns = [samples_of(hint) for hint in signature.hints]
    for row in range(max(map(len, columns), default=1) if all(columns) else 0):
        yield LiteralCall(
            "", tuple(column[(row + place) % len(column)] for place, column in enumerate(columns))
        )


def _variations(
    seeds: list[LiteralCall], scope: Scope, random: Random, count: int, only_edges: bool = False
) -> list[str]:
    """Return the arguments of the seeds and of up to `count` variations, as source code."""
    found = dict.fromkeys(each.arguments for each in seeds)
    shapes: dict[object, list[LiteralCall]] = {}
    for seed in seeds:
        shapes.setdefault((len(seed.args), seed.keywords), []).append(seed)
    for calls in shapes.values():
        rows = [call.args for call in calls]
        domains = [Domain(column, scope, random) for column in zip(*rows, strict=True)]
        relations, wanted = _relations(rows, scope), len(found) + count // len(shapes)
        for row in _edges(rows[0]) if only_edges else _varied(rows, domains, random, 2 * count):
            row = _with_lengths(row, relations.lengths)
            arguments = replace(calls[0], args=row).arguments
            if arguments not in found and len(arguments) <= _MAX_CALL_CHARS and relations.hold(row):
                found[arguments] = None
                rows.append(row)
            if len(found) >= wanted:
                break
    return [each for each in found if not re.search(r"\b(?:inf|nan)\b", each)]


def _varied(
    rows: list[Arguments], domains: list[Domain], random: Random, attempts: int
) -> Iterator[Arguments]:
    """Yield rows with some arguments changed. Rows that are added to the list meanwhile are varied too."""
    seeds = list(rows)
    for _ in range(attempts if domains else 0):
        row = random.choice(seeds if random.random() < 0.5 else rows)
        place = random.randint(0, len(row) - 1)
        yield tuple(
            domain.vary(value) if index == place or random.random() < 0.3 else value
            for index, (domain, value) in enumerate(zip(domains, row, strict=True))
        )


def _edges(row: Arguments) -> Iterator[Arguments]:
    """Yield the row with each argument in turn at its smallest."""
    for place, value in enumerate(row):
        if isinstance(value, list | tuple | str):
            yield _with(row, place, value[:1])
        elif type(value) is int:
            yield _with(row, place, 1)


@dataclass(frozen=True, slots=True)
class _Relations:
    """What is true of the arguments of every call shown."""

    lengths: list[tuple[int, int]]
    """Pairs of positions, where the first argument is the length of the second."""
    conditions: list[Callable[[Arguments], bool]]

    def hold(self, row: Arguments) -> bool:
        return all(condition(row) for condition in self.conditions)


def _is_sized(value: object) -> bool:
    return isinstance(value, list | tuple | str)


def _is_length(a: Any, b: Any) -> bool:
    return type(a) is int and _is_sized(b) and a == len(b)


def _is_index(a: Any, b: Any) -> bool:
    return type(a) is int and _is_sized(b) and 0 <= a <= len(b)


def _have_one_length(a: Any, b: Any) -> bool:
    return _is_sized(a) and _is_sized(b) and len(a) == len(b)


def _is_grid(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(row, list | tuple) and len(row) == len(value[0]) for row in value
    )


def _relations(rows: list[Arguments], scope: Scope) -> _Relations:
    places = range(min(len(rows[0]), 8))
    pairs = list(permutations(places, 2))
    # One or two calls may have arguments of one length by chance.
    is_telling = len(rows) > 2 or scope.keeps_lengths or any(type(each) is int for each in rows[0])
    tests = (_is_index, _have_one_length) if is_telling else (_is_index,)
    candidates: list[Callable[[Arguments], bool]] = [
        *(_between(test, a, b) for test in tests for a, b in pairs),
        *(_between(lambda value, _: _is_grid(value), a, a) for a in places),
    ]
    lengths = [(a, b) for a, b in pairs if all(_is_length(row[a], row[b]) for row in rows)]
    return _Relations(lengths, [each for each in candidates if all(map(each, rows))])


def _between(test: Callable[[Any, Any], bool], a: int, b: int) -> Callable[[Arguments], bool]:
    return lambda row: test(row[a], row[b])


def _with_lengths(row: Arguments, lengths: list[tuple[int, int]]) -> Arguments:
    sizes = {a: len(row[b]) for a, b in lengths}
    return tuple(sizes.get(place, value) for place, value in enumerate(row))
