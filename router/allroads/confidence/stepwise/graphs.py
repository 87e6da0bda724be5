"""A chain as a reasoning graph: each step finds a result, by an operation on the results that it uses."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from allroads.confidence.answers import values
from allroads.confidence.stepwise.arithmetic import check

GRAPH_PROMPT = """\
Solve this in numbered steps, one line and one operation each, in exactly this form:
Step 1: <what you work out, with the calculation> | uses: question | result: <the value or fact found>
Step 2: <what you work out, with the calculation> | uses: step 1 | result: <the value or fact found>
After "uses:", list the earlier steps whose results the step needs.
Then write a line that starts with "Final answer:", followed by your reply."""

_LABEL = re.compile(r"[\s#*>-]{0,8}(?:step ?(\d{1,3})\b[\s*:.)-]{0,5}|(\d{1,2})[.)]\*{0,2}\s)", re.IGNORECASE)
_FIELD = re.compile(r"\|[ *]{0,4}(uses?|results?)[ *]{0,4}:\*{0,2}", re.IGNORECASE)
_REFERENCE = re.compile(r"\bsteps? \d{1,3}(?:(?:,|,? and) \d{1,3}\b)*", re.IGNORECASE)
_STEP_NUMBER = re.compile(r"\b\d{1,3}\b")
_BETWEEN_WORDS = str.maketrans(dict.fromkeys(string.punctuation + string.digits, " "))
_PERCENT = re.compile(r"\b(\d{1,4}(?:\.\d{1,3})?) ?(?:\\?%|percent)")
_RESULT_LENGTH = 30


class Node(NamedTuple):
    """One step. Its incoming edges are its operation, applied to each of `uses`."""

    operation: str
    """What the step does: its text, without its number or its structured fields."""
    declared: str
    """The `result:` field of a structured step."""
    uses: tuple[int, ...]
    """The earlier steps that it depends on. Empty for a step that rests on the question alone."""
    values: frozenset[str]
    new: frozenset[str]
    """The values that neither the question nor an earlier step holds."""
    computed: frozenset[str]
    """The values after its last equals sign, its declared result, or the root of its equation."""
    words: frozenset[str]
    miscalculates: bool

    @property
    def found(self) -> frozenset[str]:
        """The new values that are its result, and not just operands."""
        return self.computed & self.new or self.new

    @property
    def result(self) -> str:
        return self.declared or ", ".join(sorted(self.computed or self.new)) or self.operation

    @property
    def statement(self) -> str:
        return f"{self.operation}: {self.declared}" if self.declared else self.operation


Graph = tuple[Node, ...]
"""One node for each step, in order, so that every edge points forward."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.lower().translate(_BETWEEN_WORDS).split())


def given_values(question: str) -> frozenset[str]:
    """Its values, and the forms of its percentages: 20% also gives 0.2, 0.8, 1.2, 80, 100 and 120."""
    forms = [
        f"100 {form:f} {form / 100:f}"
        for percent in map(float, _PERCENT.findall(question))
        for form in (percent, 100 - percent, 100 + percent)
    ]
    return values(" ; ".join([question, *forms]))


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    return len(a & b) / (len(a | b) or 1)


def reasoning_graph(steps: Sequence[str], given: frozenset[str]) -> Graph:
    """Read steps that follow `GRAPH_PROMPT`, free text, or a mix. `given` holds the question's values.

    A step depends on the steps that it names, and on those whose values it uses. With neither, a step that
    holds no value at all continues the one before it.
    """
    nodes: list[Node] = []
    sources: dict[str, int] = {}
    numbered: dict[int, int] = {}
    for index, step in enumerate(steps):
        label = _LABEL.match(step)
        operation, fields = _fields(step[label.end() :] if label else step)
        body, named, declared = operation, fields.get("use", ""), fields.get("res", "")
        if "tep" in body:
            body, named = _REFERENCE.sub("", body), " ".join([named, *_REFERENCE.findall(body)])

        miscalculates, root = check(body)
        operands, computed = _values(body, declared, root)
        held = operands | computed
        new = (held - given).difference(sources)
        # Splitting may have dropped the labels, and then a step's number is its place.
        places = [numbered.get(n, n - 1) for n in map(int, _STEP_NUMBER.findall(named))] if named else []
        uses = {place for place in places if 0 <= place < index}
        if not uses and "use" not in fields:
            uses = {sources[v] for v in operands if v in sources} if held or not index else {index - 1}

        worded = words(f"{body} {declared}")
        nodes.append(
            Node(operation, declared, tuple(sorted(uses)), held, new, computed, worded, miscalculates)
        )
        for value in new | computed:
            sources[value] = index
        if label:
            numbered[int(label[1] or label[2])] = index
    return tuple(nodes)


def _fields(step: str) -> tuple[str, dict[str, str]]:
    """The operation, and the structured fields by their first three letters."""
    if "|" not in step:
        return step.strip(), {}
    operation, *rest = _FIELD.split(step)
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return operation.strip(), {name[:3].lower(): text.strip() for name, text in pairs}


def _values(body: str, declared: str, root: float | None) -> tuple[frozenset[str], frozenset[str]]:
    """The values that a step starts from or mentions, and those that it computes."""
    before, equals, after = body.rpartition("=")
    if root is not None:
        return values(body), values(declared or f"{abs(root):.2f}")
    if not equals:
        return values(body), values(declared) if declared else frozenset()
    # A long tail is another clause, whose numbers are not this calculation's result.
    cut = after.find(" ", _RESULT_LENGTH)
    result, tail = (after, "") if cut < 0 else (after[:cut], after[cut:])
    return values(f"{before} ;{tail}"), values(f"{result} ; {declared}" if declared else result)
