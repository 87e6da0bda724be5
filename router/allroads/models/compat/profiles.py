"""What each provider is known to need. Whatever is not here is learned from its refusals."""

import re
from collections.abc import Callable
from typing import NamedTuple

from allroads.config.models import ModelSettings
from allroads.models.compat import messages
from allroads.schema import Json

Fit = Callable[[Json], Json]


class Profile(NamedTuple):
    pattern: str
    """Searched for in "<base_url>/ <model>". A model takes every profile that matches, in order."""
    fits: tuple[Fit, ...] = ()
    dropped: tuple[str, ...] = ()
    token_limit: str | None = None


_PENALTIES = ("presence_penalty", "frequency_penalty")
_ONLY_KNOWN_FIELDS = (
    messages.without_cache_marks,
    messages.without_reply_fields,
    messages.without_signature_fields,
)

PROFILES = {
    "openai": Profile(
        r"//api\.openai\.com/|\.openai\.azure\.com/|^/ (azure/|openai/)?(gpt-|o\d)",
        (messages.without_cache_marks, messages.with_plain_call_ids),
    ),
    "openai o-series": Profile(
        r"[ /]o[134](-|$)", (), ("temperature", "top_p", *_PENALTIES), "max_completion_tokens"
    ),
    "openai o3 and o4": Profile(r"[ /](o3(?!-mini)|o4)(-|$)", dropped=("stop",)),
    "openai gpt-5": Profile(r"[ /]gpt-5", token_limit="max_completion_tokens"),
    "claude": Profile(r"claude-", (messages.with_plain_call_ids,)),
    "claude 4.6 and later": Profile(
        r"claude-([a-z]+-(4[-.][6-9]|[5-9])\b|fable|mythos)", (messages.with_prefill_as_request,)
    ),
    # litellm signs for itself.
    "gemini 3 and later": Profile(r"^http.*[ /]gemini-[3-9]", (messages.with_signed_calls,)),
    "deepseek": Profile(
        r"//api\.deepseek\.com/|^/ deepseek/| deepseek-(chat|reasoner)",
        (messages.without_developer_role, messages.with_reasoning),
    ),
    "moonshot": Profile(
        r"//api\.moonshot\.|^/ moonshot/", (messages.without_developer_role, messages.with_reasoning)
    ),
    "kimi k2.5 and later": Profile(
        r"(//api\.moonshot\..* |^/ moonshot/)kimi-k2\.[5-9]", dropped=("temperature",)
    ),
    "mistral's models": Profile(
        r"//api\.mistral\.ai/|(mi[sx]|minis|magis|devs|codes|pix)tral",
        (
            messages.with_nine_character_call_ids,
            messages.with_one_system_turn,
            messages.with_alternating_turns,
        ),
    ),
    "mistral": Profile(
        r"//api\.mistral\.ai/",
        (*_ONLY_KNOWN_FIELDS, messages.without_reasoning, messages.with_marked_prefill),
        ("seed", "user"),
        "max_tokens",
    ),
    "qwen": Profile(r"qwen", (messages.with_one_system_turn,)),
    "groq": Profile(
        r"//api\.groq\.com/|^/ groq/",
        (*_ONLY_KNOWN_FIELDS, messages.without_reasoning),
        ("presence_penalty",),
    ),
    "fireworks": Profile(r"//api\.fireworks\.ai/", _ONLY_KNOWN_FIELDS),
    "grok": Profile(r"grok-(4|code-fast)", dropped=("stop", "frequency_penalty")),
    "ollama and together": Profile(r":11434/|//api\.together\.", token_limit="max_tokens"),
}


def profiles_of(settings: ModelSettings) -> list[Profile]:
    home = f"{settings.base_url or ''}/ {settings.model}".lower()
    return [profile for profile in PROFILES.values() if re.search(profile.pattern, home)]
