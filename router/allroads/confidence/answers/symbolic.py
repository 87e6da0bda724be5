"""Runs math-verify in a separate process, to decide whether two formulas are equal.

Symbolic comparison can take unbounded time and memory, and only a process can be killed when it does.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

from allroads.confidence.work_limit import stop_if_abandoned

_START_SECONDS = 30.0
_RETRY_SECONDS = 60.0
MIN_SECONDS = 0.02
# At most this many comparisons may use or wait for the worker. Each blocks a scoring thread, which
# other requests need too.
_MAX_WAITING = 12
_VERDICTS = {b"equal": True, b"apart": False}
_SCRIPT = Path(__file__).with_name("symbolic_worker.py")
# The worker inherits only these variables. It parses untrusted text, so it must not see any API key.
_INHERITED = ("PATH", "HOME", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "SYSTEMROOT")


class _Process:
    """One running worker process, with a thread that queues the lines it prints."""

    def __init__(self, command: list[str]) -> None:
        self.popen = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ}
            | {"PYTHONHASHSEED": "0"},
        )
        self.lines: SimpleQueue[bytes] = SimpleQueue()
        self.ready = False
        threading.Thread(target=self._queue_output_lines, args=[self.popen.stdout], daemon=True).start()

    def _queue_output_lines(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self.lines.put(line.strip())
        self.lines.put(b"")

    def read_line(self, seconds: float) -> bytes:
        """Return the next line, or an empty one if the process has died or is late."""
        try:
            return self.lines.get(timeout=seconds)
        except Empty:
            return b""

    def ask(self, request: object, seconds: float) -> bytes:
        assert self.popen.stdin
        try:
            self.popen.stdin.write(json.dumps(request).encode() + b"\n")
        except (OSError, ValueError):
            return b""
        return self.read_line(seconds)

    def kill(self) -> None:
        assert self.popen.stdin
        self.popen.kill()
        self.popen.wait()
        self.popen.stdin.close()


class SymbolicWorker:
    """The handle on the worker process. It starts when first needed, and compares one pair at a time."""

    def __init__(self, command: list[str] | None = None) -> None:
        self._command = command or [sys.executable, "-P", str(_SCRIPT)]
        self._reset()

    def _reset(self) -> None:
        self._process: _Process | None = None
        self._starting, self._busy = threading.Lock(), threading.Lock()
        self._waiting = threading.Semaphore(_MAX_WAITING)
        self._retry_at = 0.0

    def start(self) -> bool:
        """Wait until the worker is ready. Return False if it cannot start, and do not retry for a minute."""
        with self._starting:
            if self._process and self._process.popen.poll() is not None:
                self.stop()
            if not self._process and time.monotonic() >= self._retry_at:
                try:
                    process = self._process = _Process(self._command)
                    process.ready = process.read_line(_START_SECONDS) == b"ready"
                except OSError:
                    process = None
                if not process or not process.ready:
                    self.stop()
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
            return self._process is not None

    def equal(self, a: str, b: str, seconds: float) -> tuple[bool | None, float]:
        """Compare two LaTeX formulas within `seconds`.

        Return the verdict, None if unknown, and the time used.
        """
        if not self._waiting.acquire(blocking=False):
            return None, 0
        try:
            with self._busy:
                stop_if_abandoned()
                if not self.start() or not (process := self._process):
                    return None, 0
                started = time.monotonic()
                # The worker gets a shorter time limit than ours, so that it can give up without being killed.
                if not (reply := process.ask([a, b, seconds * 0.8], seconds)):
                    self.stop()
                return _VERDICTS.get(reply), time.monotonic() - started
        finally:
            self._waiting.release()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()


WORKER = SymbolicWorker()
atexit.register(WORKER.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WORKER._reset)


def warm_up() -> bool:
    """Start the worker now, if it is not running.

    This blocks for a second or two. Return False on failure.
    """
    return WORKER.start()
