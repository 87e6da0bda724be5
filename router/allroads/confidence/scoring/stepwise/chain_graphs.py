"""Reads each chain as a graph of steps, and counts what the chains have in common.

In a chain's graph, each step finds a result by an operation on the results of earlier steps.
"""

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from allroads.confidence.samples import Assessment
from allroads.confidence.scoring.stepwise.arithmetic import check_arithmetic
from allroads.confidence.text.numbers import numbers_in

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


class ChainStep(NamedTuple):
    """One step of a chain's graph. Its incoming edges come from the steps in `uses`."""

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


ChainGraph = tuple[ChainStep, ...]
"""One node for each step, in order, so that every edge points forward."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.lower().translate(_BETWEEN_WORDS).split())


def given_values(question: str) -> frozenset[str]:
    """The question's numbers. A percentage such as 20% also gives 0.2, 0.8, 1.2, 80, 100 and 120."""
    forms = [
        f"100 {form:f} {form / 100:f}"
        for percent in map(float, _PERCENT.findall(question))
        for form in (percent, 100 - percent, 100 + percent)
    ]
    return numbers_in(" ; ".join([question, *forms]))


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    """The Jaccard index of two sets."""
    return len(a & b) / (len(a | b) or 1)


def reasoning_graph(steps: Sequence[str], given: frozenset[str]) -> ChainGraph:
    """Read steps that follow `GRAPH_PROMPT`, free text, or a mix. `given` holds the question's values.

    A step depends on the steps that it names, and on those whose values it uses. With neither, a step that
    holds no value at all continues the one before it.
    """
    nodes: list[ChainStep] = []
    sources: dict[str, int] = {}
    numbered: dict[int, int] = {}
    for index, step in enumerate(steps):
        label = _LABEL.match(step)
        operation, fields = _split_fields(step[label.end() :] if label else step)
        body, named, declared = operation, fields.get("use", ""), fields.get("res", "")
        if "tep" in body:
            body, named = _REFERENCE.sub("", body), " ".join([named, *_REFERENCE.findall(body)])

        miscalculates, root = check_arithmetic(body)
        operands, computed = _operands_and_results(body, declared, root)
        held = operands | computed
        new = (held - given).difference(sources)
        # Splitting may have dropped labels such as "Step 2". Step n is then taken to be the nth step.
        places = [numbered.get(n, n - 1) for n in map(int, _STEP_NUMBER.findall(named))] if named else []
        uses = {place for place in places if 0 <= place < index}
        if not uses and "use" not in fields:
            uses = {sources[v] for v in operands if v in sources} if held or not index else {index - 1}

        worded = words(f"{body} {declared}")
        nodes.append(
            ChainStep(operation, declared, tuple(sorted(uses)), held, new, computed, worded, miscalculates)
        )
        for value in new | computed:
            sources[value] = index
        if label:
            numbered[int(label[1] or label[2])] = index
    return tuple(nodes)


def _split_fields(step: str) -> tuple[str, dict[str, str]]:
    """The operation, and the structured fields by their first three letters."""
    if "|" not in step:
        return step.strip(), {}
    operation, *rest = _FIELD.split(step)
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return operation.strip(), {name[:3].lower(): text.strip() for name, text in pairs}


def _operands_and_results(
    body: str, declared: str, root: float | None
) -> tuple[frozenset[str], frozenset[str]]:
    """The values that a step starts from or mentions, and those that it computes."""
    before, equals, after = body.rpartition("=")
    if root is not None:
        return numbers_in(body), numbers_in(declared or f"{abs(root):.2f}")
    if not equals:
        return numbers_in(body), numbers_in(declared) if declared else frozenset()
    # A long tail is another clause, whose numbers are not this calculation's result.
    cut = after.find(" ", _RESULT_LENGTH)
    result, tail = (after, "") if cut < 0 else (after[:cut], after[cut:])
    return numbers_in(f"{before} ;{tail}"), numbers_in(f"{result} ; {declared}" if declared else result)


class Consensus:
    """The graphs of one request's chains, and what the reference chains have in common.

    `members` are the reference chains: by default those that give the leading answer. A sample's peers are
    the members other than itself.
    """

    def __init__(self, question: str, assessment: Assessment, members: Collection[int] | None = None) -> None:
        if members is None:
            members = assessment.leader.samples if assessment.leader else ()
        self.assessment = assessment
        self.given = given_values(question)
        self.given_words = words(question)
        self.graphs = [reasoning_graph(chain.steps, self.given) for chain in assessment.chains]
        self.members = [member for member in members if self.graphs[member]]
        self.values = [_union(node.values for node in graph) for graph in self.graphs]
        self.words = [_union(node.words for node in graph) for graph in self.graphs]
        self.value_counts = Counter(chain.from_iterable(self.values[member] for member in self.members))
        self.word_counts = Counter(chain.from_iterable(self.words[member] for member in self.members))
        self._step_counts = Counter(
            chain.from_iterable({(n.words, n.values) for n in self.graphs[member]} for member in self.members)
        )
        self.calculations: dict[str, set[tuple[int, frozenset[str]]]] = {}
        """For each value, the members that calculate with it, and their results."""
        for member in self.members:
            for node in self.graphs[member]:
                for operand in node.values - node.computed if node.computed else ():
                    self.calculations.setdefault(operand, set()).add((member, node.computed))

    def peers(self, sample: int) -> list[int]:
        return [member for member in self.members if member != sample]

    def allies(self, sample: int) -> set[int]:
        """The other samples that give the same answer."""
        groups = (candidate.samples for candidate in self.assessment.candidates)
        return set(next((group for group in groups if sample in group), ())) - {sample}

    def dissents(self, sample: int) -> bool:
        """Whether it has an answer, and most of its peers have another."""
        peers = self.peers(sample)
        agreeing = self.allies(sample).intersection(peers)
        return self.assessment.chains[sample].answer is not None and 2 * len(agreeing) < len(peers)

    def support(self, sample: int, held: Iterable[str]) -> float:
        """The share of its peers that hold the rarest of these values of a sample. 1 for no values."""
        own = sample in self.members
        counts = [self.value_counts[value] for value in held]
        return (min(counts) - own) / (len(self.members) - own) if counts else 1.0

    def word_support(self, sample: int, node: ChainStep) -> float:
        """The mean share of its peers that use each word which a step adds to the question's."""
        own = sample in self.members
        counts = list(map(self.word_counts.__getitem__, node.words - self.given_words))
        return (sum(counts) / len(counts) - own) / (len(self.members) - own) if counts else 1.0

    def has_own_words(self, sample: int, node: ChainStep) -> bool:
        """Whether a step has a word that neither the question nor any peer has."""
        return any(
            self.word_counts[word] == (sample in self.members) for word in node.words - self.given_words
        )

    def verbatim_share(self, sample: int, node: ChainStep) -> float:
        """The share of its peers that take a step with the very same words and values."""
        own = sample in self.members
        return (self._step_counts[node.words, node.values] - own) / (len(self.members) - own)

    def common_values(self, sample: int) -> set[str]:
        """The values that most of its peers reach, other than the question's."""
        own = self.values[sample] if sample in self.members else frozenset()
        half = len(self.peers(sample)) / 2
        return {v for v, count in self.value_counts.items() if count - (v in own) > half} - self.given


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)
