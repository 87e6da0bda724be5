"""The backends: `http.py` for OpenAI-compatible servers, `via_litellm.py` and `local.py` for the rest."""
