"""`/v1/responses`, without stored state: a translation onto a chat request and back."""

from allroads.api.responses.route import responses

__all__ = ["responses"]
