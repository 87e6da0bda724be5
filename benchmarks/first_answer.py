"""From a fresh clone to the first answer of `make run`: time, downloads and memory.

python benchmarks/first_answer.py [COMMIT] [--cached-models] [--asks 5]
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
from processes import HTTP, Server, free_port

QUESTION = "A box holds 12 eggs. How many eggs are in 3 boxes?"


def is_serving(server: Server) -> bool:
    with contextlib.suppress(psutil.Error):
        return any("serve" in child.cmdline() for child in server.process.children(recursive=True))
    return False


def is_ready(server: Server) -> bool:
    with contextlib.suppress(OSError), HTTP.open(f"http://127.0.0.1:{server.port}/health", timeout=5):
        return True
    return False


def ask(server: Server) -> str:
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": QUESTION}]}).encode()
    url = f"http://127.0.0.1:{server.port}/v1/chat/completions"
    with HTTP.open(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as response:
        reply = json.load(response)
    return f"{reply['allroads']['action']}: {reply['choices'][0]['message']['content'][-70:]!r}"


def wait_until(condition, server: Server) -> str:
    while not condition(server):
        if server.process.status() == psutil.STATUS_ZOMBIE:
            raise SystemExit("`make run` ended")
        time.sleep(0.2)
    return ""


def measure(stage: str, server: Server, work) -> None:
    started, cpu, peak = time.monotonic(), server.cpu_seconds, 0.0
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        while not wait([result], 0.2).done:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, server.megabytes)
    wall, cpu = time.monotonic() - started, server.cpu_seconds - cpu
    print(
        f"{stage:8} {wall:5.0f} s, {cpu:4.0f} s of CPU, peak {peak:5,.0f} MB  {result.result()}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--cached-models", action="store_true", help="use your own Hugging Face cache")
    parser.add_argument("--asks", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clone, models, port = Path(folder, "clone"), Path(folder, "models"), free_port()
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", options.commit], cwd=clone, check=True)
        models.mkdir()
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= {"PIP_NO_CACHE_DIR": "1"} | ({} if options.cached_models else {"HF_HOME": str(models)})
        command = ["make", "run", f"PORT={port}"]
        with subprocess.Popen(command, cwd=clone, env=environment, stdout=2, process_group=0) as make:
            server = Server(port, psutil.Process(make.pid), 0)
            try:
                measure("install", server, lambda: wait_until(is_serving, server))
                measure("start", server, lambda: wait_until(is_ready, server))
                for count in range(1, options.asks + 1):
                    measure(f"answer {count}", server, lambda: ask(server))
            finally:
                os.killpg(make.pid, signal.SIGTERM)
        subprocess.run(["du", "-sm", "clone/.venv", "models"], cwd=folder, check=True)


if __name__ == "__main__":
    main()
