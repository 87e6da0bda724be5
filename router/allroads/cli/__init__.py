"""The `allroads` command. Each command's module imports its machinery late, so that starting stays quick."""

import sys

import typer

from allroads.cli.score import score
from allroads.errors import AllroadsError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(score)


@app.callback()
def _about() -> None:
    """Serve a small model's confident answers, and escalate the rest."""


def main() -> None:
    try:
        app()
    except AllroadsError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
