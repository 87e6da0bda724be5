"""`allroads init`."""

from importlib.resources import files
from typing import Annotated

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption
from allroads.errors import InputError


def init(
    config: ConfigOption = DEFAULT_CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented configuration to start from."""
    try:
        with config.open("wb" if force else "xb") as file:
            file.write(files("allroads.config").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        raise InputError(
            f"{config} already exists. --force replaces it; --config names another file."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write {config}: {error.strerror}") from None
    option = "" if config == DEFAULT_CONFIG else f" --config {config}"
    typer.echo(f"Wrote {config}. Name your models in it, then run `allroads check{option}`.")
