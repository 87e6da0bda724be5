"""A model's price, and what a call costs at it."""

import math
from typing import Annotated

from pydantic import BeforeValidator, Field

from allroads.schema import Settings
from allroads.usage import Usage


def _without_dollar_sign(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


Dollars = Annotated[float, Field(ge=0), BeforeValidator(_without_dollar_sign)]


class Rates(Settings):
    """The price of each kind of token, in USD a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class Tier(Rates):
    """Other rates for calls with long prompts."""

    above_tokens: int = Field(ge=1)
    """The whole of a call with a longer prompt is billed at these rates."""


class Price(Rates):
    """A model's usual rates, and any tiers for long prompts."""

    tiers: tuple[Tier, ...] = ()


def dollars(usd: float) -> str:
    """Format an amount to the cent, or to three significant figures if that is more precise."""
    places = max(2, 2 - math.floor(math.log10(usd))) if usd else 2
    return f"${usd:,.{places}f}"


def cost_of(usage: Usage, price: Price) -> float:
    """The cost of a call in USD. This is the only place where tokens become dollars."""
    rates: Rates = price
    if price.tiers and (reached := [tier for tier in price.tiers if usage.prompt > tier.above_tokens]):
        rates = max(reached, key=lambda tier: tier.above_tokens)
    write = rates.input if rates.cache_write is None else rates.cache_write
    return (
        (usage.prompt - usage.cached - usage.cache_written) * rates.input
        + usage.cached * (rates.input if rates.cached_input is None else rates.cached_input)
        + (usage.cache_written - usage.cache_written_1h) * write
        + usage.cache_written_1h * (write if rates.cache_write_1h is None else rates.cache_write_1h)
        + usage.completion * rates.output
    ) / 1e6
