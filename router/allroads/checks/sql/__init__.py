"""The `sql` check, which runs queries on made-up rows (`check.py`) or on the user's own (`database.py`)."""

from allroads.checks.sql.check import SqlCheck
from allroads.checks.sql.database import DatabaseCheck

__all__ = ["DatabaseCheck", "SqlCheck"]
