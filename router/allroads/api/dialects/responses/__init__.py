"""OpenAI's `/v1/responses`, without stored conversations.

`request.py` reads a request, and `dialect.py` writes the reply.
"""
