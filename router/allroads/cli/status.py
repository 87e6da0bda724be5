"""`allroads status`: shows the state of each route's promise."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption, StateOption
from allroads.errors import InputError
from allroads.files import user_path

if TYPE_CHECKING:
    from allroads.config import Config
    from allroads.promise.status import PromiseStatus

VERSION = 1


def status(
    config: ConfigOption = DEFAULT_CONFIG,
    route: Annotated[str | None, typer.Option(help="Only this route.")] = None,
    state: StateOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the sentences.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if a promise is suspended.")] = False,
) -> None:
    """Show the state of each route's promise. Safe while the proxy runs, and needs no API keys."""
    import asyncio

    from allroads.cli.terminal import print_text
    from allroads.config import load_without_keys
    from allroads.promise.status import PromiseState
    from allroads.schema import suggestion

    settings = load_without_keys(user_path(config), also_without=["state"] if state else [])
    if route is not None and route not in settings.routes:
        raise InputError(f"--route: unknown route '{route}'. {suggestion(route, settings.routes)}")
    names = list(settings.routes) if route is None else [route]
    promised = [name for name in names if settings.routes[name].promise]
    others = [name for name in names if name not in promised]
    found = asyncio.run(_read(settings, promised, state or settings.state)) if promised else []
    if as_json:
        data = {"version": VERSION, "promises": [*map(asdict, found)], "routes_without_promise": others}
        typer.echo(json.dumps(data, indent=2))
    else:
        for each in found:
            heading = f"{each.route}: {each.state.replace('_', ' ')}"
            style = "bold red" if each.state == PromiseState.SUSPENDED else "bold"
            print_text(f"{heading} (a promise of at most {each.max_worse_percent:g}% worse)", style)
            for sentence in each.summary:
                print_text(f"  {sentence}")
        for line in [f"{name}: no promise" for name in others] if names else ["The config has no route."]:
            print_text(line)
    if unseen := [each.route for each in found if not any(each.counts.values())]:
        typer.echo(
            f"No request to {', '.join(map(repr, unseen))} is on record. If the proxy has served some, give "
            "this command the same config and variables: counts restart if a model or promise changes.",
            err=True,
        )
    if check and any(each.state == PromiseState.SUSPENDED for each in found):
        raise typer.Exit(1)


async def _read(config: "Config", routes: list[str], url: str) -> "list[PromiseStatus]":
    from allroads.promise.plan import promise_id
    from allroads.promise.sync import stored_status
    from allroads.state import Store
    from allroads.state.connection import is_in_memory, sqlite_path

    if is_in_memory(url):
        raise InputError("this state is in the proxy's own memory. Read its /metrics or its dashboard.")
    # Opening an empty file would make a database of it.
    if (path := sqlite_path(url)) and not (path.exists() and path.stat().st_size):
        raise InputError(
            f"there is no store at {path.absolute()}. Run this in the folder where `serve` runs."
        )
    store = Store(url)
    try:
        return [
            await stored_status(store, promise_id(config, name), name, promise)
            for name in routes
            if (promise := config.routes[name].promise)
        ]
    finally:
        await store.close()
