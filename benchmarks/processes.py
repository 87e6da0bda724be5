"""Starts and measures the processes of a benchmark: servers on loopback, and commands."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    """A running server, with the memory and CPU time that it has used."""

    port: int
    process: psutil.Process
    startup_seconds: float

    @property
    def megabytes(self) -> float:
        return sum(each.memory_info().rss for each in self._family) / 1e6

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of all its threads, and of its child processes, alive or ended."""
        return sum(sum(each.cpu_times()[:4]) for each in self._family)

    @property
    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(command: list[str], health: str, folder: Path, **environment: str) -> Iterator[Server]:
    """Run `command --port N` until the block ends."""
    port, started = free_port(), time.monotonic()
    log = folder / f"{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            stdout=output,
            stderr=output,
            cwd=folder,
            env=os.environ | environment,
        )
    try:
        while True:
            with contextlib.suppress(OSError):
                HTTP.open(f"http://127.0.0.1:{port}{health}", timeout=5).close()
                break
            if process.poll() is not None or time.monotonic() - started > 300:
                raise SystemExit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        yield Server(port, psutil.Process(process.pid), time.monotonic() - started)
    finally:
        process.terminate()
        process.wait(60)


def serve_command(config: dict[str, object], folder: Path) -> list[str]:
    """Writes the config into `folder`, and returns the command that serves it."""
    (folder / "config.yaml").write_text(json.dumps(config))
    return [sys.executable, "-m", "allroads", "serve", "--config", str(folder / "config.yaml")]


def measure_command(*arguments: str) -> tuple[float, float]:
    """Runs an allroads command to its end, and returns its CPU seconds and its peak megabytes."""
    with subprocess.Popen(
        [sys.executable, "-m", "allroads", *arguments], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"allroads {arguments[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
