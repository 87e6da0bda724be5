"""The `tuned` key of a policy file."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from allroads.errors import refuse_newer
from allroads.policy.signals import SIGNALS
from allroads.policy.signals.prior import WordModel
from allroads.policy.tuned.version1 import upgraded
from allroads.prices import Price, cost_of
from allroads.schema import Names, Percent, Settings, Share, suggestion
from allroads.usage import Usage

VERSION = 2
MAX_WAVES = 6
# At the lowest price, a large call must still buy one right answer in a hundred.
MIN_COST_WEIGHT = 0.01
MAX_COST_WEIGHT = 100.0
FUSED_PREFIX = "fused "
"""What the names of the fused scorer's features start with."""

Weights = dict[str, float]
"""By the name of a feature. A feature with no weight counts for nothing."""


class WaveEffect(Settings):
    """What a wave is expected to do to the confidence: raise it, or lower it.

    Each part is linear in the `confidence` so far and in the priors, and is kept between 0 and 1.
    """

    mends: Weights
    """The share of the doubt that is expected to go, by a better answer taking the lead."""
    chance_of_rise: Weights
    spread: Weights
    """How far apart the two outcomes lie."""


class PlannedWave(Settings):
    ask: Names = Field(min_length=1)
    after: dict[NonNegativeInt, WaveEffect] = Field(min_length=1)
    """By the number of the wave that it may follow, or 0 for none. A gap is a skip."""


class CallPricing(Settings):
    price: Price
    cached: Share = 0
    """The share of a prompt that its provider usually has in its cache."""

    def rates(self, prompt_tokens: float) -> tuple[float, float]:
        """USD for one token of a prompt of this size, and for one of the reply."""
        size = max(1, round(prompt_tokens))
        usage = Usage(size, cached=round(size * self.cached))
        asking = cost_of(usage, self.price)
        return asking / size, cost_of(usage._replace(completion=1), self.price) - asking


class CheapModel(CallPricing):
    """A member of the pool, or a rung."""

    reply_tokens: PositiveFloat
    """The mean in the recording."""
    is_rung: bool = False


class SecondTry(CallPricing):
    """What is known of a second try at a request, by the large model or by reflection."""

    unsampled: Weights
    """The log odds that it is right, before any sample."""
    keeps: Weights
    """The log odds that it is right when the samples' answer is right."""
    fixes: Weights
    """The log odds that it is right when the samples' answer is wrong."""
    follows: float
    """How far its chance of being right moves with the confidence, from one wave to the next."""
    tokens: Weights
    """What it costs beyond the request's prompt, in tokens of its reply."""


class ReflectionTry(SecondTry):
    feedback: Literal["step", "plain"]


class TrafficMeans(Settings):
    """Means in the recording."""

    prompt_tokens: PositiveFloat
    large_call_usd: PositiveFloat
    likeness: Share = 0
    """Of two replies that differ."""
    check_tokens: float = Field(0, ge=0)
    """What a self-check's prompt holds beside the request and the reply."""
    scales: dict[str, tuple[float, PositiveFloat]] = Field(default_factory=dict)
    """The mean and the standard deviation of each measure that is put in standard units."""


class ServingTarget(Settings):
    """What the policy keeps to in service, by moving its price."""

    max_cost: Share | None = None
    escalate_percent: Percent | None = None
    expected_loss: float | None = Field(None, ge=-100, le=100)
    """Points of quality against the large model, by the policy's own reckoning."""

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if [self.max_cost, self.escalate_percent, self.expected_loss].count(None) != 2:
            raise ValueError("give one of max_cost (such as 0.3), escalate_percent and expected_loss")
        return self


class Tuning(Settings):
    version: int = Field(ge=1)
    price: float = Field(ge=MIN_COST_WEIGHT, le=MAX_COST_WEIGHT)
    """The chance of a right answer that the cost of a typical large call must buy."""
    hold: ServingTarget | None = None
    signals: Names = ()
    self_check: Names = ()
    """The models that are asked whether their own replies are right."""
    waves: tuple[PlannedWave, ...] = Field(max_length=MAX_WAVES)
    models: dict[str, CheapModel] = Field(min_length=1)
    typical: TrafficMeans
    lone_prose: bool = False
    """Whether prose that agrees with nothing can be served on its estimate."""
    rivalry: Share = 1
    """1 where only one of a request's answers can be right, and 0 where that says nothing of the others."""
    answer: Weights
    """The log odds that an answer is right, with no rival."""
    large: SecondTry
    reflection: ReflectionTry | None = None
    priors: dict[str, WordModel] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _in_this_format(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        refuse_newer("this policy", data.get("version"), VERSION)
        return upgraded(data) if str(data.get("version")) == "1" else data

    @field_validator("signals")
    @classmethod
    def _known(cls, signals: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in signals if name not in SIGNALS]:
            raise ValueError(f"unknown signal '{unknown[0]}'. {suggestion(unknown[0], SIGNALS)}")
        return signals

    @model_validator(mode="after")
    def _waves_fit(self) -> Self:
        if unknown := set(self.asked) - set(self.models):
            raise ValueError(f"a wave asks '{min(unknown)}', which is not under models")
        for number, wave in enumerate(self.waves, 1):
            if max(wave.after) >= number:
                raise ValueError(f"wave {number} cannot come after wave {max(wave.after)}")
        return self

    @property
    def asked(self) -> tuple[str, ...]:
        return tuple(source for wave in self.waves for source in wave.ask)

    def climbs(self, sources: Iterable[str]) -> bool:
        """Whether a rung is among these. No reflection follows one, since none was recorded on its reply."""
        return any(self.models[source].is_rung for source in sources if source in self.models)

    @cached_property
    def rates(self) -> dict[str, tuple[float, float]]:
        return {name: model.rates(self.typical.prompt_tokens) for name, model in self.models.items()}
