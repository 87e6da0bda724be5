"""What the commands that call models many times share: consent, and a cap."""

import math
import sys
from typing import Annotated

import typer

from allroads.errors import InputError


def _finite(usd: float | None) -> float | None:
    if usd is not None and not math.isfinite(usd):
        raise typer.BadParameter("should be a number of dollars, such as 5")
    return usd


YesOption = Annotated[
    bool, typer.Option("--yes", "-y", help="Call the models without asking. Needed with no terminal.")
]
MaxUsdOption = Annotated[
    float | None,
    typer.Option(
        min=0, callback=_finite, help="The most that this run may spend. The config's budgets apply too."
    ),
]


def confirm_spending(what: str, *, yes: bool) -> None:
    """Ask before the first paid call, and refuse where nobody can be asked."""
    if yes:
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            f"{what}, and there is no terminal to ask on. Add --yes to start. --max-usd N caps the cost."
        )
    typer.confirm(f"{what[0].upper()}{what[1:]}. Start?", default=True, abort=True)
