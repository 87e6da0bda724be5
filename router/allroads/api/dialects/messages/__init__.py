"""Anthropic's `/v1/messages`: a translation onto a chat request and back."""

from allroads.api.dialects.messages.dialect import Messages, count_tokens

__all__ = ["Messages", "count_tokens"]
