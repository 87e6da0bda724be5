"""How the parts of a request in another dialect than chat are read and refused."""

from pydantic import BaseModel, ConfigDict, model_validator

from allroads.errors import RequestError


class Fields(BaseModel):
    """Ignores unknown keys, since the API gains some every month, and reads null as absent."""

    # Built when a client first speaks the dialect, and not at every start.
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def unsupported(place: str, problem: str) -> RequestError:
    return RequestError(400, problem, code="unsupported_parameter", param=place)


def kind_of(entry: dict[str, object]) -> str:
    """An entry's `type`, fit to be looked up and quoted."""
    return str(entry.get("type") or "")[:80]
