"""What `DatabaseCheck` needs from a database."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from allroads.checks.sql.sandbox import Row
from allroads.errors import AllroadsError


class UnavailableError(AllroadsError):
    """The database cannot be reached or read. The message holds no password and no rows."""


class CompileError(Exception):
    """A query does not compile. No row has been read by then, so the message cannot quote one."""


class NotRunError(Exception):
    """A query was not allowed, hit a limit or failed as it ran. It has no message, which might quote rows."""


class Connection(Protocol):
    """A read-only connection, used on one thread."""

    def definitions(self, names: Collection[str]) -> str:
        """Return CREATE statements for the tables and views with these lower-case names, and perhaps more."""

    def rows(self, sql: str, limit: int) -> Iterator[Row]:
        """Run a query, and yield up to `limit` rows. A long value may be replaced by its hash."""


class UserDatabase(Protocol):
    dialect: str

    def connect(self) -> AbstractContextManager[Connection]:
        """Open a connection, which is closed on leaving the context. Raises `UnavailableError`."""
