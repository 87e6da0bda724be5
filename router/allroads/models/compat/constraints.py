"""Request fields that constrain privacy or output, and so must never be dropped silently.

Each one reaches every call that the request leads to, or else the request is refused.
"""

import re
from collections.abc import Mapping
from typing import Any

from allroads.config.models import ModelSettings
from allroads.errors import RequestError
from allroads.schema import Json

PRIVACY = frozenset(("store", "cache_salt", "prompt_cache_retention", "provider", "service_tier"))
"""How a provider may handle a call's data. Calls that quote the request or its replies carry these too."""
FORMS = frozenset((
    "guided_choice", "guided_json", "guided_regex", "guided_grammar", "structured_outputs", "grammar",
    "json_schema", "regex", "ebnf",
))  # fmt: skip
"""Fields that force the reply into a grammar or a schema."""
OUTPUT = FORMS | {"bad_words", "allowed_token_ids", "stop_token_ids", "min_tokens", "chat_template_kwargs"}
CONSTRAINTS = PRIVACY | OUTPUT
UNKNOWN_TO_LITELLM = CONSTRAINTS - {"store", "service_tier"}

_LOOKS_LIKE_A_CONSTRAINT = re.compile(
    r"guided|grammar|schema|structur|retention|priva[ct]|zdr|data_collection|residency|_geo$|guardrail|safety_set"
    r"|safe_prompt|moderation|no_log|redact"
)
# The keys of OpenRouter's `provider` that a client may set, with their strict values. Its other keys choose
# where a call goes.
_PROVIDER_LIMITS = {
    "zdr": True,
    "data_collection": "deny",
    "require_parameters": True,
    "allow_fallbacks": False,
}
_PASS_EXTRA_FIELDS = ("openai/", "openrouter/", "hosted_vllm/", "litellm_proxy/")


def privacy_of(body: Mapping[str, Any]) -> Json:
    """The privacy fields of a request."""
    return {name: value for name, value in body.items() if name in PRIVACY}


def may_constrain(name: str) -> bool:
    """Whether a field is a known constraint, or has a name that suggests one."""
    return name in CONSTRAINTS or bool(_LOOKS_LIKE_A_CONSTRAINT.search(name[:100].lower()))


def refuse_unknown(body: Json, known: frozenset[str]) -> None:
    """Raise a 400 for a constraint that allroads would not pass on.

    Other unknown fields are simply dropped, since clients send many of their own.
    """
    for name in body.keys() - known:
        if body[name] and may_constrain(name):
            raise _unsupported_error(
                name[:100], "allroads does not pass it on. Set it in the model's `params`"
            )
    for name in (body.get("provider") or {}).keys() - _PROVIDER_LIMITS.keys():
        raise _unsupported_error(f"provider.{name[:100]}", "a client may not choose where a call goes")
    if "chat_template" in (body.get("chat_template_kwargs") or ()):
        raise _unsupported_error(
            "chat_template_kwargs.chat_template", "a client may not replace the template"
        )


def refuse_unless_taken(body: Json, name: str, model: ModelSettings) -> None:
    """Raise a 400 if one of the request's constraints would not reach this model."""
    if model.kind == "local":
        # A local model loses only the output fields. Privacy is kept, since nothing leaves the process.
        lost = OUTPUT
    elif model.kind == "litellm" and not model.model.startswith(_PASS_EXTRA_FIELDS):
        lost = UNKNOWN_TO_LITELLM
    else:
        lost = frozenset()
    for field in sorted(body.keys() & (lost | CONSTRAINTS.intersection(model.drop_params))):
        raise _unsupported_error(field, f"it would not reach the model '{name}'")


def strictest_privacy(params: Json, body: Json) -> Json:
    """The stricter value of each privacy field that both the model's `params` and the client set."""
    merged: Json = {"store": False} if params.get("store") is False else {}
    if isinstance(configured := params.get("provider"), dict) and "provider" in body:
        tightened = {key: value for key, value in body["provider"].items() if value == _PROVIDER_LIMITS[key]}
        merged["provider"] = configured | tightened
    if params.get("prompt_cache_retention") == "in_memory":
        merged["prompt_cache_retention"] = "in_memory"
    return merged


def _unsupported_error(field: str, why: str) -> RequestError:
    return RequestError(
        400, f"`{field}` cannot be honoured: {why}.", code="unsupported_parameter", param=field
    )
