"""Which store a `state` URL names."""

from pathlib import Path

from allroads.errors import InputError, require_extra
from allroads.state.database import Database
from allroads.state.sqlite import SqliteDatabase


def sqlite_path(url: str) -> Path | None:
    """The file of `sqlite:///relative` or `sqlite:////absolute`; None for any other store."""
    name = url.removeprefix("sqlite:///").strip()
    return Path(name).expanduser() if url.startswith("sqlite:///") and name != ":memory:" else None


def is_in_memory(url: str | None) -> bool:
    return url is None or (url.startswith("sqlite:///") and sqlite_path(url) is None)


def database_at(url: str | None) -> Database:
    if url is None or is_in_memory(url):
        return SqliteDatabase(None)
    if path := sqlite_path(url):
        return SqliteDatabase(path.absolute())
    if not url.startswith(("redis://", "rediss://")):
        raise InputError("state: should be a URL such as sqlite:///allroads.db or redis://127.0.0.1:6379")
    require_extra("redis", "redis", "A Redis store")
    from allroads.state.redis import RedisDatabase

    return RedisDatabase(url)
