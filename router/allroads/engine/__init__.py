"""One request: ask the policy, call a backend, score, repeat."""

from allroads.engine.core import Engine, configured_store
from allroads.engine.exchange import Exchange, Outcome
from allroads.engine.request import Caller

__all__ = ["Caller", "Engine", "Exchange", "Outcome", "configured_store"]
