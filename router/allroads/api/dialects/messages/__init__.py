"""Anthropic's `/v1/messages`. `request.py` reads a request, and `dialect.py` writes the reply."""

from allroads.api.dialects.messages.dialect import MessagesDialect, count_tokens

__all__ = ["MessagesDialect", "count_tokens"]
