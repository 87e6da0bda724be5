"""Runs programs in worker processes of `pydantic-monty`, which have no files, network or environment."""

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files

from pydantic_monty import CollectString, Monty, MontyError, OSPolicy, ResourceLimits

from allroads.checks.python.modules import answer_os_call

_LIMITS: ResourceLimits = {"max_feed_duration_secs": 0.5, "max_memory": 64 * 2**20}
_WALL_SECONDS = 10
_LOAD_STEPS = 200_000
_MAX_RESULT_CHARS = 2_000_000
# These go to the host, which refuses them, so a program that needs one stops with an error.
_NO_CLOCK_OR_ENTROPY: OSPolicy = {"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"}


@dataclass(frozen=True, slots=True)
class CaseOutcome:
    """What a program did in one case."""

    value: str
    """What it returned, as text. After an error, the last value that an example looked at."""
    printed: str
    error: tuple[str, str] | None
    """The type and the message of the exception that ended it."""
    caught: Sequence[tuple[str, str]]
    """The exceptions that the program caught itself."""
    raised: Sequence[tuple[str, str]]
    """The exceptions that came from its own `raise` statements."""
    notes: Sequence[str]
    """What else the harness saw: "steps" (out of steps), "order" (a set's order was used), "opaque" (a value
    with no text), "example" (the example may be misread) and "gap" (the sandbox lacks something)."""
    reached: Sequence[int]
    """The functions and branches that ran."""

    def __str__(self) -> str:
        if "steps" in self.notes:
            return "does not finish"
        result = f"raises {': '.join(filter(None, self.error))}" if self.error else f"returns {self.value}"
        return f"prints {self.printed!r} and {result}" if self.printed else result


class Sandbox:
    """A pool of workers, which starts on first use. Its methods block, and suit many threads."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._harness = files(__package__).joinpath("harness.py.txt").read_text()
        self._lock = threading.Lock()
        self._exits = ExitStack()
        self._pool: Monty | None = None

    def run(self, source: str, cases: Sequence[str], steps: int) -> list[CaseOutcome] | None:
        """Load a program in a new session, and run each case, which is the body of a function.

        Return the outcome of loading and then of each case. Return None if the program did not load, passed
        the limit on time or memory, or lost its worker. Raise `OSError` or `RuntimeError` if none starts.
        """
        script = ["_sandbox_outcomes = [_sandbox_report('', None)]"]
        for case in cases:
            script += [
                f"def _sandbox_case():\n{case}",
                f"_sandbox_outcomes.append(_sandbox_run(_sandbox_case, {steps}))",
            ]
        script.append(f"_sandbox_outcomes if len(repr(_sandbox_outcomes)) < {_MAX_RESULT_CHARS} else None")
        whole = "\n".join([self._harness, f"_sandbox_steps = {_LOAD_STEPS}", source, *script])
        try:
            with self._started().checkout(
                limits=_LIMITS, os_policy=_NO_CLOCK_OR_ENTROPY, assert_message_annotations=False
            ) as session:
                # Without a collector, what gets past the harness's `print` would go to our own output.
                rows = session.feed_run(
                    whole, print_callback=CollectString(max_bytes=1000), os=answer_os_call
                )
        except MontyError:
            return None
        return rows and [CaseOutcome(*row) for row in rows]

    def close(self) -> None:
        with self._lock:
            self._exits.close()
            self._pool = None

    def _started(self) -> Monty:
        with self._lock:
            if self._pool is None:
                pool = Monty(
                    max_processes=self._workers,
                    request_timeout=_WALL_SECONDS,
                    checkout_timeout=_WALL_SECONDS,
                    # On the CPU's clock, a busy machine does not use up a program's time.
                    execution_clock="cpu" if sys.platform == "linux" else "wall",
                )
                self._pool = self._exits.enter_context(pool)
            return self._pool
