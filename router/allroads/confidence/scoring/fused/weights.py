"""The fused scorer's weights, as they are shipped and as a policy can carry them."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ModelWrapValidatorHandler, field_validator, model_validator

from allroads.errors import refuse_newer
from allroads.schema import Settings, suggestion

VERSION = 1
"""Stored weights depend on what each feature means, so a change of meaning needs a new version."""

VOTE_FEATURES = ("vote_odds", "agreement", "single")
FEATURES = (
    *VOTE_FEATURES,
    "numeric_agreement",
    "pathweight",
    "step_consensus",
    "length",
    "doubt",
    "repetition",
    "miscalculation",
    "numbers_reached",
    "words_reached",
    "abstention",
)

_Weight = Annotated[float, Field(ge=-100, le=100)]


class FusedWeights(Settings):
    """The intercept and coefficients of the logistic model."""

    version: int = Field(VERSION, ge=1)
    intercept: _Weight
    coefficients: dict[str, _Weight]
    """By feature. One that is left out counts for nothing."""

    @model_validator(mode="wrap")
    @classmethod
    def _not_newer(cls, data: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, Mapping):
            refuse_newer("this set of weights", data.get("version"), VERSION)
        return handler(data)

    @field_validator("coefficients")
    @classmethod
    def _known(cls, coefficients: dict[str, float]) -> dict[str, float]:
        for name in coefficients:
            if name not in FEATURES:
                raise ValueError(f"unknown feature '{name}'. {suggestion(name, FEATURES)}")
        return coefficients

    def chances(self, answers: Sequence[Mapping[str, float]]) -> list[float]:
        """The chance that each of a request's answers is right. The rest of 1 is the chance that none is."""
        logits = (
            self.intercept + sum(weight * features[name] for name, weight in self.coefficients.items())
            for features in answers
        )
        chances = [(1 + math.tanh(logit / 2)) / 2 for logit in logits]
        total = max(sum(chances), 1.0)
        return [chance / total for chance in chances]


@functools.cache
def shipped_weights() -> FusedWeights:
    """The weights that come with allroads."""
    return FusedWeights.model_validate_json(Path(__file__).with_name("weights.json").read_bytes())
