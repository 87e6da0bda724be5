"""`allroads init`."""

from importlib.resources import files

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption, ForceOption
from allroads.cli.outputs import check_output, write_output


def init(config: ConfigOption = DEFAULT_CONFIG, force: ForceOption = False) -> None:
    """Write a commented configuration to start from."""
    check_output(config, "--config", replace=force)
    write_output(config, [files("allroads.config").joinpath("starter.yaml").read_text("utf-8")])
    option = "" if config == DEFAULT_CONFIG else f" --config {config}"
    typer.echo(f"Wrote {config}. Name your models in it, then run `allroads check{option}`.")
