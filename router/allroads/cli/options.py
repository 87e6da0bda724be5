"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("config.yaml")
ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="ALLROADS_CONFIG", help="The configuration file.")
]
_PRICES = "Roles and prices"
PricesOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        help="The configuration whose route gives the models' roles and prices. Its keys need not be set.",
        show_default="ALLROADS_CONFIG or config.yaml, if it fits the recording",
        rich_help_panel=_PRICES,
    ),
]
RouteOption = Annotated[
    str | None,
    typer.Option(
        "--route", help="One of the config's routes.", show_default="its default", rich_help_panel=_PRICES
    ),
]
PriceRatioOption = Annotated[
    float | None,
    typer.Option(
        "--price-ratio",
        help="In place of a config's prices: the large model's price for a token, over the small one's.",
        rich_help_panel=_PRICES,
    ),
]
StateOption = Annotated[
    str | None, typer.Option("--state", help="The store's URL, in place of the config's.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that exists.")]
