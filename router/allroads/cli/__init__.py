"""The `allroads` command. Each command's module imports its machinery late, so that starting stays quick."""

import io
import os
import sys
from typing import Annotated

import typer

from allroads import __version__
from allroads.cli import ask, configure, serve
from allroads.cli.evaluate import evaluate
from allroads.cli.export import export
from allroads.cli.record import record
from allroads.cli.score import score
from allroads.cli.serve import demo
from allroads.cli.status import status
from allroads.cli.terminal import describe_error, printable
from allroads.cli.train import train
from allroads.cli.tune import tune
from allroads.errors import AllroadsError, InputError
from allroads.wire import replace_lone_surrogates

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(serve.serve)
app.command()(configure.init)
app.command()(configure.check)
app.command()(ask.ask)
app.command()(score)
app.command()(record)
app.command("eval")(evaluate)
app.command()(tune)
app.command()(status)
app.command()(export)
app.command()(train)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"allroads {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Serve a small model's confident answers, and escalate the rest."""


def _check_arguments() -> None:
    """Refused and not mended, since a mended path would name another file."""
    for argument in sys.argv[1:]:
        if (readable := replace_lone_surrogates(argument)) != argument:
            raise InputError(
                f"the argument {readable!r} is not UTF-8 text. Type it, or name the file, in UTF-8."
            )


def main() -> None:
    # Models write characters that a terminal's encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        _check_arguments()
        app()
    except* (AllroadsError, OSError, MemoryError) as faults:
        typer.echo(printable(f"error: {describe_error(faults)}"), err=True)
    else:
        return
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and report the same fault in its own way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(1)
