"""One request, from its body to its reply and its line in the log. Read `pipeline.py` first."""

from allroads.engine.delivery import Delivery
from allroads.engine.engine import Engine, configured_store, store_for_budgets
from allroads.engine.request.parse import Caller
from allroads.engine.tracing import Tracing

__all__ = ["Caller", "Delivery", "Engine", "Tracing", "configured_store", "store_for_budgets"]
