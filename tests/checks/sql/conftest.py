"""A PostgreSQL server of the tests' own, in a temporary folder and on a Unix socket."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from tenacity import retry, stop_after_delay, wait_fixed


@pytest.fixture(scope="module")
def postgres_url():
    """The URL of an empty database, for a superuser."""
    psycopg = pytest.importorskip("psycopg")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        setup = ["--username=boss", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"]
        subprocess.run([initdb, "data", *setup], check=True, timeout=120, **options)
        command = [Path(initdb).resolve().with_name("postgres"), "-D", "data", "-F", "-h", "", "-k", folder]
        with subprocess.Popen(command, **options) as server:
            try:
                url = f"postgresql://boss@/postgres?host={folder}"
                retry(stop=stop_after_delay(60), wait=wait_fixed(0.05))(psycopg.connect)(url).close()
                yield url
            finally:
                server.send_signal(signal.SIGINT)
