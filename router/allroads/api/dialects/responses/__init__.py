"""OpenAI's `/v1/responses`, without stored conversations.

`request.py` reads a request, and `dialect.py` writes the reply.
"""

from allroads.api.dialects.responses.dialect import ResponsesDialect

__all__ = ["ResponsesDialect"]
