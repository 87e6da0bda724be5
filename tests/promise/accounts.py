"""A promise's account in a store, as replicas would have left it."""

from contextlib import closing

from pydantic import TypeAdapter

from allroads.config import load_config
from allroads.promise.account import Account
from allroads.promise.plan import promise_id
from allroads.state.connection import database_at

PROMISED = {"promise": {"max_worse_percent": 5}}
COUNTS = {
    "requests": 4000,
    "cheap": 2400,
    "checked": 300,
    "found_worse": 12,
    "worse_served": 108,
    "uncovered": 7,
    "asked_twice": 50,
    "worse_than_itself": 1,
    "spent_usd": 6,
    "always_large_usd": 10,
}


def store_account(data, *, suspended=False):
    """For the route `auto`: 2.7% worse and 40% saved. Suspended, it is 200 requests in debt."""
    config, balance = load_config(data), -10 if suspended else 60
    account = Account(1e9, balance, balance, 60, is_suspended=suspended, counts=COUNTS, recent=COUNTS)
    with closing(database_at(config.state)) as database:
        database.write_documents(
            promise_id(config, "auto"), {"account": TypeAdapter(Account).dump_json(account)}
        )
