"""Which format a row is in, by its keys."""

from collections.abc import Callable
from typing import NamedTuple

from allroads.errors import InputError
from allroads.offline.recording.logs import batch, chat, helicone, langfuse, litellm, opentelemetry, questions
from allroads.offline.recording.logs.logged import LoggedCall
from allroads.schema import Json, is_word

_KEYS_SHOWN = 8


class LogFormat(NamedTuple):
    name: str
    recognises: Callable[[Json], bool]
    read: Callable[[Json, str], LoggedCall]
    is_log: bool = True


def _refusal(why: str) -> Callable[[Json, str], LoggedCall]:
    def refuse(row: Json, where: str) -> LoggedCall:
        raise InputError(f"{where}: {why}")

    return refuse


def _is_stored_completion(row: Json) -> bool:
    return row.get("object") == "chat.completion" and "messages" not in row


def _is_trace(row: Json) -> bool:
    return {"input", "output", "timestamp"} <= row.keys() and bool(row.keys() & {"sessionId", "session_id"})


BATCH = LogFormat("OpenAI Batch requests", batch.recognises, batch.read)
BATCH_RESULTS = LogFormat(
    "OpenAI Batch results", batch.is_result, _refusal("a Batch result among requests. Give its file apart.")
)
QUESTIONS = LogFormat("questions", questions.recognises, questions.read, is_log=False)
# Logs come first, since they too have keys such as `input`.
_FORMATS = (
    LogFormat("a LiteLLM log", litellm.recognises, litellm.read),
    LogFormat("a Langfuse export", langfuse.recognises, langfuse.read),
    LogFormat("OpenTelemetry spans", opentelemetry.recognises, opentelemetry.read),
    LogFormat("a Helicone export", helicone.recognises, helicone.read),
    BATCH,
    BATCH_RESULTS,
    LogFormat(
        "stored completions",
        _is_stored_completion,
        _refusal(
            "OpenAI's stored completions hold no messages. Fetch each one's from "
            "/chat/completions/{id}/messages, and save chat bodies."
        ),
    ),
    LogFormat(
        "Langfuse traces",
        _is_trace,
        _refusal("Langfuse's traces do not hold the calls to models. Export observations."),
    ),
    LogFormat("chat bodies", chat.recognises, chat.read),
    QUESTIONS,
)


def format_of(row: object) -> LogFormat | None:
    return next((each for each in _FORMATS if each.recognises(row)), None) if isinstance(row, dict) else None


def unknown_shape(row: object, where: str) -> InputError:
    if not isinstance(row, dict):
        return InputError(f'{where}: should be an object, such as {{"question": "…", "gold": "18"}}')
    keys = ", ".join([*filter(is_word, row)][:_KEYS_SHOWN])
    return InputError(
        f"{where}: a row with the keys [{keys}] has no `question` or `messages`, and is not from LiteLLM, "
        "Langfuse, OpenTelemetry, Helicone or OpenAI's Batch API"
    )


def unwrapped(value: object, where: str) -> list[object]:
    """The rows in an OTLP export or a page of an API, or else the value itself."""
    if isinstance(value, dict) and "resourceSpans" in value:
        try:
            return list(opentelemetry.spans_in(value))
        except (TypeError, AttributeError):
            return [InputError(f"{where}: resourceSpans is not as OTLP writes it")]
    if isinstance(value, dict) and isinstance(value.get("data"), list) and not format_of(value):
        return list(value["data"])
    return value if isinstance(value, list) else [value]
