"""`checks`: what a route runs on each reply."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from allroads.confidence.samples import SELF_CHECK
from allroads.config.models import Headers
from allroads.schema import Settings, suggestion

_Seconds = Annotated[float, Field(gt=0, le=600)]
_Name = Annotated[str, Field(pattern=r"^[\w.-]{1,40}$")]


class PythonCheckSettings(Settings):
    """Runs Python replies in a sandbox."""

    name: _Name = "python"
    timeout_seconds: _Seconds = 10
    workers: int = Field(2, ge=1, le=64)


class SqlCheckSettings(Settings):
    """Runs queries on made-up rows or, with a `url`, on the user's database. The limits are for that."""

    name: _Name = "sql"
    url: SecretStr | None = None
    timeout_seconds: _Seconds = 2
    max_rows: int = Field(1000, ge=1, le=100_000)
    max_connections: int = Field(4, ge=1, le=64)


class HttpCheckSettings(Settings):
    """Posts each reply to the user's endpoint."""

    name: _Name = "http"
    url: str
    headers: Headers = Field(default_factory=dict)
    timeout_seconds: _Seconds = 5

    @field_validator("url")
    @classmethod
    def _is_a_web_address(cls, url: str) -> str:
        parsed = URL(url.strip())
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError("should start with http:// or https://")
        if parsed.user or parsed.password:
            raise ValueError("should hold no user or password. Use headers.")
        return url.strip()


class FunctionCheckSettings(Settings):
    """Calls the user's Python function on each reply."""

    name: _Name = "function"
    path: str
    timeout_seconds: _Seconds = 5
    _config_folder: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _names_a_function(self, info: ValidationInfo) -> Self:
        module, _, function = self.path.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
            raise ValueError("should name a module and a function in it, as in mypackage.checks:is_valid")
        self._config_folder = info.context or Path()
        return self

    @property
    def config_folder(self) -> Path:
        """Where the module is looked for, if it is not installed."""
        return self._config_folder


AnyCheckSettings = PythonCheckSettings | SqlCheckSettings | HttpCheckSettings | FunctionCheckSettings


class CheckEntry(Settings):
    """One item of `checks`. Exactly one of its keys is set."""

    python: PythonCheckSettings | None = None
    sql: SqlCheckSettings | None = None
    http: HttpCheckSettings | None = None
    function: FunctionCheckSettings | None = None

    @property
    def settings(self) -> AnyCheckSettings:
        found = self.python or self.sql or self.http or self.function
        assert found
        return found


def _in_full(entry: object) -> object:
    """Expand the short forms: `python`, `{sql: URL}`, `{http: URL}` and `{function: PATH}`."""
    if isinstance(entry, CheckEntry):
        return entry
    given = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(given, Mapping) or len(given) != 1:
        raise ValueError("should be one check, such as `python` or `{http: {url: ...}}`")
    [(written, options)] = given.items()
    if (kind := str(written).strip().lower()) not in CheckEntry.model_fields:
        # What was written is not quoted, since it may be a database's URL with its password.
        raise ValueError(f"is not a known check. {suggestion(written, CheckEntry.model_fields)}")
    if isinstance(options, str) and kind != "python":
        options = {"path" if kind == "function" else "url": options.strip()}
    return {kind: {} if options is None else options}


def _as_list(checks: object) -> object:
    if checks is False:
        return []
    return [checks] if isinstance(checks, str | Mapping) else checks


def _with_distinct_names(checks: tuple[CheckEntry, ...]) -> tuple[CheckEntry, ...]:
    names = [SELF_CHECK, *(entry.settings.name for entry in checks)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two checks are called '{repeated}'. Give one of them a `name`.")
    return checks


Checks = Annotated[
    tuple[Annotated[CheckEntry, BeforeValidator(_in_full)], ...],
    BeforeValidator(_as_list),
    AfterValidator(_with_distinct_names),
]
DEFAULT_CHECKS = (CheckEntry(python=PythonCheckSettings()), CheckEntry(sql=SqlCheckSettings()))
