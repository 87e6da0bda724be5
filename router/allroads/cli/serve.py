"""`allroads serve` and `allroads demo`: run the proxy, on real models or on recorded replies."""

import gc
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption, ForceOption
from allroads.cli.outputs import check_output, write_output
from allroads.cli.terminal import printable
from allroads.offline.demo import CONFIG, RECORDING, SAMPLE

if TYPE_CHECKING:
    from allroads.config import Config

_QUESTION = "A box holds 12 eggs. How many eggs are in 3 boxes?"
_PortOption = Annotated[int | None, typer.Option(min=0, max=65535, help="The port.", show_default="8000")]


def serve(
    config: ConfigOption = DEFAULT_CONFIG,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: _PortOption = None,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve.")] = 1,
) -> None:
    """Run the proxy."""
    # Garbage collection during the imports would find nothing, and take a tenth of the start-up time.
    gc.disable()
    try:
        from allroads.api import server
    finally:
        # Freezing keeps later garbage collections from walking everything that was imported.
        gc.freeze()
        gc.enable()
    server.serve(config, host, port, workers, lambda *ready: typer.echo(_startup_message(*ready)))


def _startup_message(config: "Config", address: str) -> str:
    """The proxy's address, and a request to try."""
    messages = [{"role": "user", "content": _QUESTION}]
    body = {"model": next(iter(config.routes or config.models)), "messages": messages}
    key = ' -H "Authorization: Bearer $API_KEY"' if config.server.api_keys else ""
    return (
        f"allroads is serving {address}/v1, with a dashboard at {address}/dashboard. Try:\n\n"
        f"  curl {address}/v1/chat/completions{key} -H 'Content-Type: application/json' \\\n"
        f"    -d {shlex.quote(json.dumps(body))}\n"
    )


_CAVEAT = "The replies were recorded from two tiny models, and the prices are examples."


def demo(
    port: _PortOption = None,
    copy_to: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Only copy the sample recording there, for `eval` and `tune`."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Try the proxy and its dashboard on recorded replies, with no model or key."""
    if copy_to:
        _copy_sample(copy_to, force)
    else:
        _serve_demo(port)


def _copy_sample(folder: Path, force: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    contents = {folder / file.name: file.read_bytes() for file in sorted(SAMPLE.iterdir())}
    changed = [path for path in contents if not (path.is_file() and path.read_bytes() == contents[path])]
    for path in changed:
        check_output(path, "--copy-to", replace=force)
    for path in changed:
        write_output(path, contents[path])
    given = [str(folder / RECORDING.name), "--config", str(folder / CONFIG.name)]
    commands = [
        ["eval", *given, "--html", str(folder / "report.html")],
        ["tune", *given, "--max-cost", "0.4", "--output", str(folder / "tuned.yaml")],
    ]
    lines = "".join(f"\n  allroads {shlex.join(command)}" for command in commands)
    typer.echo(printable(f"Wrote the sample to {folder}. {_CAVEAT} Try:\n{lines}"))


def _serve_demo(port: int | None) -> None:
    from allroads.api import server
    from allroads.logs import log_to_stderr
    from allroads.offline.demo.server import demo_config
    from allroads.offline.recording.format import read_recording

    def announce(config: "Config", address: str) -> None:
        typer.echo(_startup_message(config, address))
        typer.echo(
            "It answers only the sample's questions. For `eval` and `tune`: allroads demo --copy-to sample"
        )

    rows = read_recording(RECORDING)
    typer.echo(f"Replaying {len(rows)} requests into a temporary store. {_CAVEAT}")
    log_to_stderr("warning")
    with demo_config(rows) as config:
        server.serve(config, None, port, 1, announce)
