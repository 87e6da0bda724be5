"""The `tuned` key of a policy file."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from allroads.errors import refuse_newer
from allroads.schema import Names, Percent, Settings, Share

VERSION = 1
MAX_WAVES = 6
# At the lowest price, a large call must still buy one right answer in a hundred.
LOWEST_PRICE = 0.01
HIGHEST_PRICE = 100.0
FUSED = "fused "
"""What the names of the fused scorer's features start with."""

Weights = dict[str, float]
"""By the name of a feature. A feature with no weight counts for nothing."""
Line = tuple[float, float]
"""A straight line in the confidence so far: its values at 0 and at 1."""


class Outlook(Settings):
    """What a wave is expected to do to the confidence: raise it, or lower it."""

    mends: Line
    """The share of the doubt that is expected to go, by a better answer taking the lead."""
    chance_of_rise: Line
    spread: Line
    """How far apart the two outcomes lie."""


class Wave(Settings):
    ask: Names = Field(min_length=1)
    outlook: Outlook


class SecondTry(Settings):
    """What is known of a second try at a question, by the large model or by reflection."""

    accuracy: Share
    keeps: Weights
    """The log odds that it is right when the samples' answer is right."""
    fixes: Weights
    """The log odds that it is right when the samples' answer is wrong."""
    follows: float
    """How far its chance of being right moves with the confidence, from one wave to the next."""
    tokens: Weights
    """The tokens that it takes beyond the question's."""


class ReflectionTry(SecondTry):
    feedback: Literal["step", "plain"]


class Typical(Settings):
    """Mean sizes in the recording, in tokens."""

    prompt: PositiveFloat
    replies: dict[str, PositiveFloat] = Field(min_length=1)
    """For each member of the recorded pool."""
    large_call: PositiveFloat


class Hold(Settings):
    """What the policy keeps to in service, by moving its price."""

    max_cost: Share | None = None
    escalate_percent: Percent | None = None
    expected_loss: float | None = Field(None, ge=-100, le=100)
    """Points of accuracy against the large model, by the policy's own reckoning."""

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if [self.max_cost, self.escalate_percent, self.expected_loss].count(None) != 2:
            raise ValueError("give one of max_cost (such as 0.3), escalate_percent and expected_loss")
        return self


class Tuning(Settings):
    version: int = Field(ge=1)
    price_ratio: PositiveFloat
    price: float = Field(ge=LOWEST_PRICE, le=HIGHEST_PRICE)
    """The chance of a right answer that the cost of a typical large call must buy."""
    hold: Hold | None = None
    waves: tuple[Wave, ...] = Field(max_length=MAX_WAVES)
    typical: Typical
    answer: Weights
    """The log odds that an answer is right, against none of the samples' answers being right."""
    large: SecondTry
    reflection: ReflectionTry | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_newer(cls, data: object) -> object:
        if isinstance(data, Mapping):
            refuse_newer("this policy", data.get("version"), VERSION)
        return data

    @model_validator(mode="after")
    def _asks_recorded_models(self) -> Self:
        if unknown := set(self.asked) - set(self.typical.replies):
            raise ValueError(f"a wave asks '{min(unknown)}', which is not under typical.replies")
        return self

    @property
    def asked(self) -> tuple[str, ...]:
        return tuple(source for wave in self.waves for source in wave.ask)
