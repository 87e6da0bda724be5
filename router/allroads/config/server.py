"""`server`, `limits` and `log`: who may call, how much they may ask, and what is kept."""

import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from allroads.config.models import Secret
from allroads.config.routes import Budget
from allroads.schema import Names, Settings

_CREDENTIAL_HEADERS = {"authorization", "proxy-authorization", "api-key", "x-api-key", "cookie", "host"}


class ClientKey(Settings):
    """One entry of `server.api_keys`."""

    key: Secret = Field(min_length=1)
    name: str | None = None
    budget: Budget | None = None
    requests_per_minute: int | None = Field(None, ge=1)
    models: Names | None = Field(None, min_length=1)
    """The routes and models that it may name. By default, all."""

    def may_use(self, name: str) -> bool:
        return self.models is None or name in self.models

    @property
    def client(self) -> str:
        """What the key is called in logs and budgets."""
        return self.name or "key-" + hashlib.sha256(self.key.get_secret_value().encode()).hexdigest()[:8]


def _expand_bare_key(entry: object) -> object:
    return entry if isinstance(entry, dict | ClientKey) else {"key": entry}


class ServerSettings(Settings):
    """The `server` section."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_keys: tuple[Annotated[ClientKey, BeforeValidator(_expand_bare_key)], ...] = ()
    admin_key: Secret | None = Field(None, min_length=1)
    allow_unauthenticated: bool = False
    budget: Budget | None = None
    """Covers every route, model and key together."""

    usage: Literal["served", "total"] = "served"
    usage_cost: bool = True
    """Whether `usage.cost` gives the cost of all a reply's calls. LiteLLM bills by that field."""
    report: bool = True
    """Whether replies carry the `allroads` object."""
    answer_header: bool = False
    """Whether the answer is also in `x-allroads-answer`. It is reply text, and gateways log headers."""
    forward_headers: Names = ("traceparent", "tracestate")
    keep_alive_seconds: float = Field(10, gt=0)
    drain_seconds: int = Field(30, ge=0)

    @field_validator("api_keys", mode="before")
    @classmethod
    def _accept_a_single_key(cls, keys: object) -> object:
        return [keys] if isinstance(keys, str | int | dict) else keys

    @field_validator("forward_headers")
    @classmethod
    def _refuse_credential_headers(cls, headers: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(header.lower() for header in headers)
        if refused := _CREDENTIAL_HEADERS.intersection(names):
            raise ValueError(f"'{min(refused)}' is never forwarded. Give the model an api_key or headers.")
        return names


class LimitSettings(Settings):
    """The `limits` section."""

    timeout_seconds: float = Field(300, gt=0)
    retries: int = Field(4, ge=0, le=100)
    """Shared by all the calls of one request."""
    straggler_seconds: float = Field(2, gt=0)
    scoring_seconds: float = Field(10, gt=0)
    """The time to score one wave, or its steps. With a judge model, the request's deadline applies."""
    breaker_failures: int = Field(20, ge=1)
    breaker_seconds: float = Field(5, gt=0)
    max_requests: int = Field(1024, ge=1)
    max_choices: int = Field(16, ge=1)
    """The largest `n` for a route, where each choice can be a call."""
    max_body_mb: float = Field(32, gt=0)
    max_reply_mb: float = Field(64, gt=0)

    @property
    def client_seconds(self) -> float:
        """How long a client may stall while it sends or reads."""
        return min(self.timeout_seconds, 30)


class LogSettings(Settings):
    """The `log` section."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    text: bool = False
    """Whether the decision log keeps prompts and replies."""
    retention_days: float | None = Field(None, gt=0)
    """If this or `max_mb` is None, the store's own limit applies. Only a configured one deletes labels."""
    max_mb: float | None = Field(None, gt=0)
