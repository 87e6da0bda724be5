"""The HTTP API: wire formats, keys, limits and the dashboard."""
