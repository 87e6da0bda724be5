"""Helpers for validating Messages and Responses requests."""

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from allroads.errors import RequestError
from allroads.models.compat.constraints import may_constrain
from allroads.schema import Json


class Fields(BaseModel):
    """The base of a request's parts. It reads null as absent, and ignores new keys that the APIs gain."""

    # `defer_build` keeps the cost of building the validators out of the server's start.
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def text_as_list(kind: str) -> BeforeValidator:
    """Lets a plain string stand for a list of one text part, whose `type` is `kind`."""
    return BeforeValidator(lambda value: [{"type": kind, "text": value}] if isinstance(value, str) else value)


def constraints_in(body: Json, known: type[Fields]) -> Json:
    """The fields outside `known` that may constrain privacy or output. The engine honours or refuses each."""
    return {
        name: value for name, value in body.items() if name not in known.model_fields and may_constrain(name)
    }


def unsupported(place: str, problem: str) -> RequestError:
    """A 400 for a feature that allroads lacks. `place` is its path in the request."""
    return RequestError(400, problem, code="unsupported_parameter", param=place)


def kind_of(entry: dict[str, object]) -> str:
    """An entry's `type`, as a string that is short enough to quote in an error."""
    return str(entry.get("type") or "")[:80]
