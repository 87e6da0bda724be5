"""The user's own checks: an HTTP endpoint, or a Python function.

Both get `{"request": chat body, "reply": assistant message}`, and answer with `passed` (true, false or null)
and optionally `result` and `feedback`.
"""

import asyncio
import copy
import hashlib
import inspect
import json
import pkgutil
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import aiohttp
from pydantic import BaseModel, ConfigDict, JsonValue, StrictBool, ValidationError

from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import CheckResult, CheckStatus, Kind, Sample
from allroads.confidence.text.steps import clip
from allroads.confidence.text.wrapping import split_thinking
from allroads.config.checks import FunctionCheckSettings, HttpCheckSettings
from allroads.errors import AllroadsError, InputError
from allroads.logs import log
from allroads.schema import Json
from allroads.wire import dumps, loads

_MAX_ANSWER_BYTES = 1_000_000
_MAX_FEEDBACK_CHARS = 4000
_FUNCTION_THREADS = 8
_STATUSES = {True: CheckStatus.PASSED, False: CheckStatus.FAILED, None: CheckStatus.UNKNOWN}
_PROBE = RequestView("What is 2 + 2?"), Sample("4")


class CheckError(AllroadsError):
    """A check gave no usable answer. The message quotes neither the reply nor that answer."""


class _Answer(BaseModel):
    """What a user's check says of one reply."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    passed: StrictBool | None
    result: JsonValue = None
    feedback: str | None = None

    def as_result(self) -> CheckResult:
        status = _STATUSES[self.passed]
        # Only a hash is kept, since a result may hold the user's data.
        digest = hashlib.sha256(json.dumps(self.result, sort_keys=True).encode()).hexdigest()[:32]
        has_result = self.result is not None and status == CheckStatus.PASSED
        feedback = clip(self.feedback or "", _MAX_FEEDBACK_CHARS) if status == CheckStatus.FAILED else ""
        return CheckResult(status, digest if has_result else None, feedback)


class UserCheck(ABC):
    """What an endpoint and a function have in common: the time limit, and how their answer is read."""

    covers: Kind | None = None

    def __init__(self, name: str, timeout_seconds: float) -> None:
        self.name = name
        self._timeout_seconds = timeout_seconds

    def start(self, request: RequestView) -> "UserRequestCheck":
        return UserRequestCheck(self, request)

    async def probe(self) -> None:
        request, reply = _PROBE
        await self.ask(request, _as_message(reply))

    async def ask(self, request: RequestView, message: Json) -> CheckResult:
        """Check one reply. Raises `CheckError` if the check is down, slow or not understood."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                answer = await self._call({"request": request.body, "reply": message})
            is_bare = answer is None or isinstance(answer, bool)
            return _Answer.model_validate({"passed": answer} if is_bare else answer).as_result()
        except TimeoutError:
            raise CheckError(f"it gave no answer in {self._timeout_seconds:g} s") from None
        except ValidationError:
            raise CheckError(
                "its answer should have `passed` as true, false or null, any `result` as JSON, and any "
                "`feedback` as text"
            ) from None

    @abstractmethod
    async def _call(self, payload: Json) -> object:
        """Return the check's answer as it came."""


class UserRequestCheck:
    """A user's check at work on one request. It is asked once about each distinct reply."""

    def __init__(self, check: UserCheck, request: RequestView) -> None:
        self._check, self._request = check, request
        self._results: dict[bytes, CheckResult] = {}

    async def run(self, replies: Sequence[Sample], large: Sequence[Sample] = ()) -> list[CheckResult | None]:
        messages = [_as_message(sample) if sample.usable else None for sample in (*replies, *large)]
        keys = [dumps(message) if message else b"" for message in messages]
        async with asyncio.TaskGroup() as group:
            for key, message in dict(zip(keys, messages, strict=True)).items():
                if message and key not in self._results:
                    group.create_task(self._ask(key, message))
        return [self._results.get(key) for key in keys]

    async def _ask(self, key: bytes, message: Json) -> None:
        try:
            self._results[key] = await self._check.ask(self._request, message)
        except CheckError as error:
            log.warning("a check is not working", check=self._check.name, problem=str(error))
            self._results[key] = CheckResult(CheckStatus.UNKNOWN, unavailable=True)


def _as_message(sample: Sample) -> Json:
    """The reply as an assistant message, without its thinking."""
    thinking, visible = split_thinking(sample.text)
    message: Json = {"role": "assistant", "content": visible if thinking else sample.text}
    if sample.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{index}", "type": "function", "function": call._asdict()}
            for index, call in enumerate(sample.tool_calls)
        ]
    return message


class HttpCheck(UserCheck):
    """Posts each reply to the user's endpoint."""

    def __init__(self, settings: HttpCheckSettings) -> None:
        super().__init__(settings.name, settings.timeout_seconds)
        self._url = settings.url
        own = {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}
        self._headers = {"content-type": "application/json", "user-agent": "allroads"} | own
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _call(self, payload: Json) -> object:
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        try:
            # A redirect would carry the prompt to an address that the config never named.
            async with self._session.post(
                self._url, data=dumps(payload), headers=self._headers, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise CheckError(f"it answered with HTTP {response.status}")
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_ANSWER_BYTES:
                        raise CheckError(f"its answer is larger than {_MAX_ANSWER_BYTES / 1e6:g} MB")
        except aiohttp.ClientError as error:
            raise CheckError(f"it cannot be reached ({type(error).__name__})") from None
        try:
            return loads(bytes(body))
        except ValueError:
            raise CheckError("its answer is not JSON") from None


class FunctionCheck(UserCheck):
    """Calls the user's function: a coroutine on the event loop, and any other on a thread."""

    def __init__(self, settings: FunctionCheckSettings) -> None:
        """Import the function. Raises `InputError` if that fails."""
        super().__init__(settings.name, settings.timeout_seconds)
        # Added last, so that a file beside the config cannot hide an installed module.
        if (folder := str(settings.config_folder.absolute())) not in sys.path:
            sys.path.append(folder)
        try:
            self._function: Any = pkgutil.resolve_name(settings.path)
        except Exception as error:  # noqa: BLE001
            problem = f"{type(error).__name__}: {error}"
            raise InputError(f"the check {settings.path} cannot be imported. {problem}") from None
        if not callable(self._function):
            raise InputError(f"the check {settings.path} is not a function")
        self._calls: SimpleQueue[tuple[Json, Future[object]] | None] = SimpleQueue()
        self._thread_count = 0

    async def aclose(self) -> None:
        for _ in range(self._thread_count):
            self._calls.put(None)
        self._thread_count = 0

    async def _call(self, payload: Json) -> object:
        # A copy, so that the function cannot change the request that the models are sent.
        self._calls.put((copy.deepcopy(payload), outcome := Future[object]()))
        if self._thread_count < _FUNCTION_THREADS:
            # Not an executor's threads, for which a function that hangs would keep the process from ending.
            threading.Thread(target=self._make_calls, name="allroads-check", daemon=True).start()
            self._thread_count += 1
        try:
            answer = await asyncio.wrap_future(outcome)
            return await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:  # noqa: BLE001
            raise CheckError(f"it raised {type(error).__name__}") from None

    def _make_calls(self) -> None:
        for payload, outcome in iter(self._calls.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(self._function(payload))
                except (Exception, SystemExit) as error:  # noqa: BLE001
                    outcome.set_exception(error)
