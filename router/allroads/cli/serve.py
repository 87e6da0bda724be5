"""`allroads serve`."""

import gc
import json
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption

if TYPE_CHECKING:
    from allroads.config import Config

_QUESTION = "A box holds 12 eggs. How many eggs are in 3 boxes?"


def serve(
    config: ConfigOption = DEFAULT_CONFIG,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port.", show_default="8000")] = None,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve.")] = 1,
) -> None:
    """Run the proxy."""
    # Imports make no garbage, and looking for it is a tenth of the time to start.
    gc.disable()
    try:
        from allroads.api import server
    finally:
        # Or the next collection would walk all that was imported.
        gc.freeze()
        gc.enable()
    server.serve(config, host, port, workers, lambda *ready: typer.echo(announcement(*ready)))


def announcement(config: "Config", address: str) -> str:
    body = {
        "model": next(iter(config.routes or config.models)),
        "messages": [{"role": "user", "content": _QUESTION}],
    }
    key = ' -H "Authorization: Bearer $API_KEY"' if config.server.api_keys else ""
    return (
        f"allroads is serving {address}/v1, with a dashboard at {address}/dashboard. Try:\n\n"
        f"  curl {address}/v1/chat/completions{key} -H 'Content-Type: application/json' \\\n"
        f"    -d {shlex.quote(json.dumps(body))}\n"
    )
