"""Fields that constrain privacy or output. Each reaches every call, or its request is refused."""

import re
from collections.abc import Mapping
from typing import Any

from allroads.config.models import ModelSettings
from allroads.errors import RequestError
from allroads.schema import Json

PRIVACY = frozenset(("store", "cache_salt", "prompt_cache_retention", "provider", "service_tier"))
"""How a call is handled. Calls that quote the request or its replies carry these too."""
FORMS = frozenset((
    "guided_choice", "guided_json", "guided_regex", "guided_grammar", "structured_outputs", "grammar",
    "json_schema", "regex", "ebnf",
))  # fmt: skip
OUTPUT = FORMS | {"bad_words", "allowed_token_ids", "stop_token_ids", "min_tokens", "chat_template_kwargs"}
CONSTRAINTS = PRIVACY | OUTPUT
OF_SERVERS = CONSTRAINTS - {"store", "service_tier"}
"""Not part of OpenAI's API as litellm knows it."""

_SOUNDS_LIKE_ONE = re.compile(
    r"guided|grammar|schema|structur|retention|priva[ct]|zdr|data_collection|residency|_geo$|guardrail|safety_set"
    r"|safe_prompt|moderation|no_log|redact"
)
# The others choose where a call goes.
_PROVIDER_LIMITS = {
    "zdr": True,
    "data_collection": "deny",
    "require_parameters": True,
    "allow_fallbacks": False,
}
_RELAYING = ("openai/", "openrouter/", "hosted_vllm/", "litellm_proxy/")


def privacy_of(body: Mapping[str, Any]) -> Json:
    return {name: value for name, value in body.items() if name in PRIVACY}


def may_constrain(name: str) -> bool:
    return name in CONSTRAINTS or bool(_SOUNDS_LIKE_ONE.search(name[:100].lower()))


def refuse_unknown(body: Json, known: frozenset[str]) -> None:
    """Any other unknown field is dropped, as clients send many of their own."""
    for name in body.keys() - known:
        if body[name] and may_constrain(name):
            raise _refusal(name[:100], "allroads does not pass it on. Set it in the model's `params`")
    for name in (body.get("provider") or {}).keys() - _PROVIDER_LIMITS.keys():
        raise _refusal(f"provider.{name[:100]}", "a client may not choose where a call goes")
    if "chat_template" in (body.get("chat_template_kwargs") or ()):
        raise _refusal("chat_template_kwargs.chat_template", "a client may not replace the template")


def refuse_unless_taken(body: Json, name: str, model: ModelSettings) -> None:
    if model.kind == "local":
        # Nothing leaves the process.
        untaken = OUTPUT
    elif model.kind == "litellm" and not model.model.startswith(_RELAYING):
        untaken = OF_SERVERS
    else:
        untaken = frozenset()
    for field in sorted(body.keys() & (untaken | CONSTRAINTS.intersection(model.drop_params))):
        raise _refusal(field, f"it would not reach the model '{name}'")


def stricter(params: Json, body: Json) -> Json:
    """Where the config and the client both set a privacy field, a client can only tighten it."""
    merged: Json = {"store": False} if params.get("store") is False else {}
    if isinstance(ours := params.get("provider"), dict) and "provider" in body:
        tightened = {key: value for key, value in body["provider"].items() if value == _PROVIDER_LIMITS[key]}
        merged["provider"] = ours | tightened
    return merged | {
        key: params[key] for key in ("prompt_cache_retention",) if params.get(key) == "in_memory"
    }


def _refusal(field: str, why: str) -> RequestError:
    return RequestError(
        400, f"`{field}` cannot be honoured: {why}.", code="unsupported_parameter", param=field
    )
