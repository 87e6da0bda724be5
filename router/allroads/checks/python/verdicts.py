"""Runs a program on the request's examples. It fails one only where that is surely its own fault."""

import textwrap
from dataclasses import dataclass

from allroads.checks.python.assertions import CodeExample
from allroads.checks.python.gaps import is_programs_error
from allroads.checks.python.informal import UNNAMED
from allroads.checks.python.program import Program
from allroads.checks.python.sandbox import CaseOutcome, Sandbox
from allroads.checks.python.task import Task
from allroads.confidence.samples import CheckStatus

_STEPS = 200_000
_EXCUSES = frozenset(("example", "order"))
"""The notes of a `CaseOutcome` with which a wrong result may not be the program's fault."""
_SEVERAL_ANSWERS = (
    r"any (?:order|valid|one|of|such)\b|random|also (?:an? |be )?(?:valid|correct|accept|fine|right|ok)"
    r"|(?:multiple|several|more than one) (?:\w+ )?(?:answer|solution)|either (?:one|is)\b"
)


@dataclass(frozen=True, slots=True)
class ExampleVerdict:
    """How a program did on one example."""

    status: CheckStatus
    did: str = ""
    """Such as "gives 5" or "raises IndexError: list index out of range"."""


def run_examples(program: Program, task: Task, sandbox: Sandbox) -> dict[CodeExample, ExampleVerdict]:
    """Return a verdict on each example that is about this program, and needs nothing else."""
    own = program.defined | program.aliases.keys()
    known = own | program.available | {"math"}
    examples = [each for each in task.examples if each.needs <= known and each.needs & own]
    if not examples:
        return {}
    aliases = [f"{alias} = {program.entries[name].expression}" for alias, name in program.aliases.items()]
    cases = [
        textwrap.indent("\n".join([*aliases, *["import math"] * ("math" in each.needs), each.code]), " ")
        for each in examples
    ]
    outcomes = program.is_faithful and sandbox.run(program.instrumented.source, cases, _STEPS)
    if not outcomes:
        return dict.fromkeys(examples, ExampleVerdict(CheckStatus.UNKNOWN))
    load, *outcomes = outcomes
    is_loaded = is_faithful(program, load, task)
    verdicts = {
        example: _judge(program, example, outcome, task) if is_loaded else ExampleVerdict(CheckStatus.UNKNOWN)
        for example, outcome in zip(examples, outcomes, strict=True)
    }
    if all(example.is_informal for example in examples):
        return verdicts
    # Beside real tests, an example in words that is in doubt is left out.
    return {
        e: each for e, each in verdicts.items() if not e.is_informal or each.status != CheckStatus.UNKNOWN
    }


def is_faithful(program: Program, outcome: CaseOutcome, task: Task) -> bool:
    """Return whether CPython would have done the same."""

    def may_exist(name: str) -> bool:
        return "*" in program.available or name in task.words

    errors = [*outcome.caught, *filter(None, [outcome.error])]
    is_real = all(
        is_programs_error(*each, program.defined, may_exist) for each in errors if each not in outcome.raised
    )
    return is_real and "gap" not in outcome.notes


def _is_guess(alias: str, program: Program, task: Task) -> bool:
    """Return whether a name in the examples may mean another function than the program's.

    It does not if the request gives the program's signature, and uses the name only to write calls.
    """
    is_placeholder = program.aliases[alias] in task.signatures and alias not in task.bare_words
    return alias != UNNAMED and not is_placeholder


def _judge(program: Program, example: CodeExample, outcome: CaseOutcome, task: Task) -> ExampleVerdict:
    if not is_faithful(program, outcome, task) or "steps" in outcome.notes:
        return ExampleVerdict(CheckStatus.UNKNOWN)
    if not outcome.error:
        return ExampleVerdict(CheckStatus.PASSED, f"gives {outcome.value}")
    kind, message = outcome.error
    is_guess = any(_is_guess(name, program, task) for name in example.needs & program.aliases.keys())
    may_be_misread = example.is_informal and (
        kind in ("TypeError", "AttributeError") or task.says(_SEVERAL_ANSWERS)
    )
    is_excused = program.has_doubtful_pattern or program.keeps_state or _EXCUSES.intersection(outcome.notes)
    if is_guess or may_be_misread or is_excused or not program.is_complete:
        return ExampleVerdict(CheckStatus.UNKNOWN)
    wordings = {
        ("AssertionError", ""): f"gives {outcome.value}",
        ("AssertionError", "no error"): "raises no error",
    }
    did = wordings.get(outcome.error, f"raises {kind}: {message}")
    return ExampleVerdict(
        CheckStatus.FAILED, f"prints {outcome.printed!r} and {did}" if outcome.printed else did
    )
