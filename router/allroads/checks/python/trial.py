"""Runs the replies to one request, and decides which fail and which agree."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from allroads.checks.python.assertions import CodeExample
from allroads.checks.python.behaviour import Behaviour, Key, Run, behaviours, run_inputs
from allroads.checks.python.inputs import inputs_for
from allroads.checks.python.program import Program, python_blocks
from allroads.checks.python.sandbox import Sandbox
from allroads.checks.python.task import Task
from allroads.checks.python.verdicts import ExampleVerdict, run_examples
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import CheckResult, CheckStatus

_MAX_ENTRIES = 8


@dataclass(frozen=True, slots=True)
class Difference:
    """An input on which two programs parted, and what each did."""

    call: str
    first: str
    second: str


@dataclass(eq=False, slots=True)
class _Candidate:
    """One distinct reply, and what its runs have shown."""

    program: Program
    verdicts: dict[CodeExample, ExampleVerdict]
    runs: dict[tuple[Key, ...], Run | None] = field(default_factory=dict)
    """Its run on each set of inputs, or None if that did not come to an end."""
    behaviour: Behaviour | None = None


class Trial:
    """The programs of one request. Its methods block."""

    def __init__(self, request: RequestView, sandbox: Sandbox) -> None:
        self._task = Task(request)
        self._sandbox = sandbox
        self._candidates: dict[str, _Candidate | None] = {}

    def results(
        self, texts: Sequence[str], large: Sequence[str], stop: threading.Event
    ) -> dict[str, CheckResult]:
        """Return the result of each reply that holds Python. Setting `stop` ends the work early."""
        read = {text: self._candidate(text) for text in sorted({*texts, *large}) if not stop.is_set()}
        candidates = {text: each for text, each in read.items() if each}
        faulty = _faulty_examples(
            list(candidates.values()), [candidates[t] for t in large if t in candidates]
        )
        verdicts = {
            each: {example: verdict for example, verdict in each.verdicts.items() if example not in faulty}
            for each in candidates.values()
        }
        passing = [
            each
            for each in candidates.values()
            if all(verdict.status == CheckStatus.PASSED for verdict in verdicts[each].values())
        ]
        for each in candidates.values():
            each.behaviour = None
        self._compare([each for each in passing if self._is_comparable(each.program)], stop)
        return {text: _result(verdicts[each], each.behaviour) for text, each in candidates.items()}

    def difference(self, first: str, second: str) -> Difference | None:
        """Return an example, or else the shortest input, on which two replies were seen to differ."""
        a, b = self._candidates.get(first), self._candidates.get(second)
        if not a or not b:
            return None
        for example, mine in a.verdicts.items():
            theirs = b.verdicts.get(example, mine)
            if {mine.status, theirs.status} == {CheckStatus.PASSED, CheckStatus.FAILED}:
                return Difference(example.text, mine.did, theirs.did)
        if not (a.behaviour and b.behaviour):
            return None
        keys = [key for key, did in a.behaviour.calls.items() if b.behaviour.calls.get(key, did) != did]
        if keys:
            name, given = key = min(keys, key=lambda key: len(key[1].arguments))
            call = given.wording(a.program.entries[name])
            return Difference(call, str(a.behaviour.outcomes[key]), str(b.behaviour.outcomes[key]))
        if a.behaviour.interface != b.behaviour.interface:
            return Difference("what it declares", a.behaviour.interface, b.behaviour.interface)
        if a.behaviour.script != b.behaviour.script:
            return Difference("the script as a whole", a.behaviour.script, b.behaviour.script)
        return None

    def _candidate(self, text: str) -> _Candidate | None:
        if text not in self._candidates:
            blocks = python_blocks(text, self._task)
            candidate = None
            if blocks:
                program = Program(blocks, self._task)
                candidate = _Candidate(program, run_examples(program, self._task, self._sandbox))
            self._candidates[text] = candidate
        return self._candidates[text]

    def _is_comparable(self, program: Program) -> bool:
        fits = 0 < len(program.entries) <= _MAX_ENTRIES
        return fits and program.is_comparable and program.is_faithful and not self._task.needs_reading

    def _compare(self, candidates: list[_Candidate], stop: threading.Event, is_wide: bool = False) -> None:
        """Run the candidates on the same inputs. One is run again only if a new reply changed the inputs."""
        programs = [each.program for each in candidates]
        inputs = {
            name: inputs_for(name, [each for each in programs if name in each.entries], self._task, is_wide)
            for name in {name for each in programs for name in each.entries}
        }
        runs = {}
        for each in candidates:
            keys = tuple((name, given) for name in sorted(each.program.entries) for given in inputs[name])
            if stop.is_set():
                return
            if keys not in each.runs:
                each.runs[keys] = run_inputs(each.program, keys, self._task, self._sandbox)
            each.behaviour = None
            if run := each.runs[keys]:
                runs[each] = run
        for each, behaviour in zip(runs, behaviours(list(runs.values()), self._task), strict=True):
            each.behaviour = behaviour
        if not is_wide and not all(each.behaviour for each in runs):
            self._compare(list(runs), stop, is_wide=True)


def _faulty_examples(candidates: list[_Candidate], large: list[_Candidate]) -> set[CodeExample]:
    """Return the examples that the large model fails and no reply passes."""

    def having(status: CheckStatus, among: list[_Candidate]) -> set[CodeExample]:
        return {example for each in among for example, did in each.verdicts.items() if did.status == status}

    return having(CheckStatus.FAILED, large) - having(CheckStatus.PASSED, candidates)


def _result(verdicts: dict[CodeExample, ExampleVerdict], behaviour: Behaviour | None) -> CheckResult:
    for example, verdict in verdicts.items():
        if verdict.status == CheckStatus.FAILED:
            feedback = f"This example should hold:\n{example.text}\nBut the code {verdict.did}"
            return CheckResult(CheckStatus.FAILED, feedback=feedback)
    if behaviour:
        return CheckResult(CheckStatus.PASSED, behaviour.fingerprint)
    passes = verdicts and all(each.status == CheckStatus.PASSED for each in verdicts.values())
    return CheckResult(CheckStatus.PASSED if passes else CheckStatus.UNKNOWN)
