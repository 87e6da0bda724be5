"""Anthropic's `/v1/messages`. `request.py` reads a request, and `dialect.py` writes the reply."""
