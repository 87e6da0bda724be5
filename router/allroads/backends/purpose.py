"""Why a call is made."""

from contextvars import ContextVar
from enum import StrEnum, auto


class Purpose(StrEnum):
    SAMPLE = auto()
    LADDER = auto()
    CHECK = auto()
    JUDGE = auto()
    REFLECT = auto()
    ESCALATE = auto()
    BYPASS = auto()
    AUDIT = auto()
    GRADE = auto()
    EMBED = auto()


CURRENT_PURPOSE: ContextVar[Purpose] = ContextVar("purpose")
"""That of the call which a backend is being given."""
