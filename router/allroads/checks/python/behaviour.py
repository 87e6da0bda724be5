"""Runs programs on the same inputs, and sums up what each did as a fingerprint."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from allroads.checks.python.inputs import Input
from allroads.checks.python.program import Program
from allroads.checks.python.sandbox import CaseOutcome, Sandbox
from allroads.checks.python.task import Task
from allroads.checks.python.verdicts import is_faithful

_STEPS = 3_000
_MIN_INPUTS = 8
_MAX_ERROR_SHARE = 0.25
"""A program that stops on more of the inputs which another one handles is taken to be at fault itself."""
_ASKS_FOR_DEFINITION = r"an? (?:\w+ )?(?:function|class)\b"
_ASKS_FOR_RESULT = r"(?:us|call|run|test|appl|tr)\w* (?:it|th\w+)\b|then\b|show|display|output|what|example"

Key = tuple[str, Input]
"""The name of an entry, and an input to it."""


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """What one program did on its inputs."""

    program: Program
    script: str
    """What its statements outside any function print and set."""
    reached: Sequence[int]
    """The functions and branches that those statements ran."""
    outcomes: dict[Key, CaseOutcome]
    unknown: frozenset[Key]
    """The inputs on which it ran out of steps, or met something that the sandbox lacks."""


@dataclass(frozen=True, slots=True)
class Behaviour:
    """What a program did on the inputs that count."""

    interface: str
    script: str
    calls: dict[Key, str]
    """The part of each outcome that is compared."""
    outcomes: dict[Key, CaseOutcome]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((self.interface, self.script, self.calls)).encode()).hexdigest()[:32]


def run_inputs(program: Program, keys: Sequence[Key], task: Task, sandbox: Sandbox) -> Run | None:
    """Run a program on its inputs. Return None if it does not load, passes a limit or changes a global."""
    state = f" return repr([{', '.join(program.variables)}])"
    cases = [f" return _sandbox_show([{', '.join(program.results)}])", state]
    cases += [*(given.case(program.entries[name]) for name, given in keys), state]
    if not (results := sandbox.run(program.instrumented.source, cases, _STEPS)):
        return None

    def is_known(outcome: CaseOutcome) -> bool:
        return is_faithful(program, outcome, task) and not {"steps", "opaque"}.intersection(outcome.notes)

    load, variables, before, *rest, after = results
    if not is_known(load) or not is_known(variables) or before != after:
        return None
    # Where the request specifies a function, a reply's own tries of it are no part of the answer.
    is_specified = any(name in task.signatures or program.shown_calls(name, task) for name in program.entries)
    is_specified |= task.says(_ASKS_FOR_DEFINITION) and not task.says(_ASKS_FOR_RESULT)
    is_usage = program.only_shows_usage and is_specified and not task.says(r"print(?!\()|script")
    script = "prints '' and sets []" if is_usage else f"prints {load.printed!r} and sets {variables.value}"
    outcomes = dict(zip(keys, rest, strict=True))
    unknown = frozenset(key for key, outcome in outcomes.items() if not is_known(outcome))
    return Run(program, script, () if is_usage else load.reached, outcomes, unknown)


def behaviours(runs: list[Run], task: Task) -> list[Behaviour | None]:
    """Return each program's behaviour, or None where too little of it was seen."""
    specifies_errors = task.specifies_errors
    ignored = _ignored_inputs(runs, specifies_errors)
    found: list[Behaviour | None] = []
    for run in runs:
        outcomes = {key: each for key, each in run.outcomes.items() if key not in ignored}
        is_seen = run.unknown <= ignored and _is_exercised(run, outcomes)
        calls = {key: _summary(each, specifies_errors) for key, each in outcomes.items()}
        found.append(Behaviour(run.program.interface, run.script, calls, outcomes) if is_seen else None)
    return found


def _ignored_inputs(runs: list[Run], specifies_errors: bool) -> set[Key]:
    """Return the inputs that seem to be outside what the request allows, since programs stop on them."""
    handled = {key for run in runs for key, each in run.outcomes.items() if not each.error}
    ignored: set[Key] = set()
    for run in runs:
        stops = {
            key for key, each in run.outcomes.items() if each.error and not (specifies_errors and each.raised)
        }
        stops |= run.unknown
        if len(stops & handled) <= _MAX_ERROR_SHARE * len(run.outcomes):
            ignored |= {key for key in stops if not key[1].is_required or key in run.unknown}
    return ignored


def _is_exercised(run: Run, outcomes: dict[Key, CaseOutcome]) -> bool:
    """Return whether the calls that returned ran all of the program, and gave varied results."""
    program = run.program
    returned = {key: each for key, each in outcomes.items() if not each.error}
    reached = {*run.reached, *(place for each in outcomes.values() for place in each.reached)}
    if not program.instrumented.functions | program.instrumented.branches <= reached:
        return False
    for name, entry in program.entries.items():
        results = [(each.value, each.printed) for key, each in returned.items() if key[0] == name]
        if not entry.signature.names and not entry.methods:
            is_informative = bool(results) and results != [("None", "")]
        else:
            is_informative = len(results) >= _MIN_INPUTS and len(set(results)) > 1
        if not is_informative:
            return False
    return True


def _summary(outcome: CaseOutcome, specifies_errors: bool) -> str:
    """Return what counts of an outcome. Of an error, only its type does, and only if that was asked for."""
    if not outcome.error:
        return str(outcome)
    return f"raises {outcome.error[0]}" if specifies_errors else "raises"
