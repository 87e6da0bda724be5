"""`/v1/responses`, without stored state: a translation onto a chat request and back."""

from allroads.api.dialects.responses.dialect import Responses

__all__ = ["Responses"]
