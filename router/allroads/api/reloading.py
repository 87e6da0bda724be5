"""Reloading the configuration while serving, when its file or a policy file that it names changes."""

import asyncio
from pathlib import Path

from fastapi import FastAPI

from allroads.api.access import check_exposure
from allroads.config import Config, files_of, load_config
from allroads.errors import AllroadsError, InputError
from allroads.logs import log, log_to_stderr

_POLL_SECONDS = 0.5


async def watch_config(app: FastAPI, path: Path, host: str) -> None:
    """Poll the files and apply changes. Notifications would miss how editors and Kubernetes replace files."""
    files, applied, previous = await asyncio.to_thread(files_of, path), None, None
    while True:
        stamps = await asyncio.to_thread(_stamps, files)
        # Reload only when two polls agree, so as not to read a file that is still being written.
        if stamps == previous != applied:
            await _reload(app, path, host)
            files, applied = await asyncio.to_thread(files_of, path), stamps
        previous = stamps
        await asyncio.sleep(_POLL_SECONDS)


def _stamps(files: list[Path]) -> list[tuple[int, int, int] | None]:
    def stamp(file: Path) -> tuple[int, int, int] | None:
        try:
            status = file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    return [stamp(file) for file in files]


async def _reload(app: FastAPI, path: Path, host: str) -> None:
    engine = app.state.engine
    try:
        config = await asyncio.to_thread(load_config, path)
        if config != engine.config:
            check_exposure(config, host)
            _check_needs_no_restart(engine.config, config)
            await engine.reload(config)
            log_to_stderr(config.log.level)
            log.info("reloaded the config")
        app.state.config_problem = None
    except Exception as error:  # noqa: BLE001 - whatever is wrong with the new config, the old one still serves
        is_expected = isinstance(error, AllroadsError)
        cause = error if is_expected else f"{type(error).__name__}, which the log shows"
        app.state.config_problem = f"the changed config was refused, and the old one serves: {cause}"
        log.error("kept the old config", problem=str(error), exc_info=None if is_expected else error)


def _check_needs_no_restart(old: Config, new: Config) -> None:
    if (old.state, old.log.retention_days, old.log.max_mb) != (
        new.state,
        new.log.retention_days,
        new.log.max_mb,
    ):
        raise InputError("a change to state, log.retention_days or log.max_mb needs a restart")
