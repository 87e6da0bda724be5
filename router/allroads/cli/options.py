"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("config.yaml")
ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="ALLROADS_CONFIG", help="The configuration file.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that exists.")]
