"""`allroads ask`: puts one question to a route, with no server."""

import asyncio
import json
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import DEFAULT_CONFIG, ConfigOption
from allroads.cli.terminal import printable
from allroads.errors import InputError
from allroads.schema import Json

if TYPE_CHECKING:
    from allroads.config import Config
    from allroads.engine import Delivery


def ask(
    question: Annotated[str, typer.Argument(help="The question, in quotes.")],
    config: ConfigOption = DEFAULT_CONFIG,
    route: Annotated[str | None, typer.Option(help="The route to ask.", show_default="the first")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole reply as JSON.")] = False,
) -> None:
    """Ask one question, with no server, and show the answer, the confidence and the decision."""
    from allroads.config import load_config

    delivery, reply = asyncio.run(_ask_route(load_config(config), route, question))
    typer.echo(json.dumps(reply, indent=2) if as_json else printable(_format_answer(delivery)))


async def _ask_route(config: "Config", route: str | None, question: str) -> tuple["Delivery", Json]:
    from allroads.engine import Engine, store_for_budgets
    from allroads.schema import suggestion
    from allroads.wire import loads

    names = [*config.routes, *config.models]
    if route and route not in names:
        raise InputError(f"--route: there is no route '{route}'. {suggestion(route, names)}")
    messages = [{"role": "user", "content": question}]
    body = {"model": route or config.main_route or names[0], "messages": messages}
    # Promises are turned off: a new promise starts on the large model, so the policy would not be seen.
    routes = {name: each.model_copy(update={"promise": None}) for name, each in config.routes.items()}
    async with Engine(
        config.model_copy(update={"routes": routes}), store=store_for_budgets(config)
    ) as engine:
        delivery = engine.open(loads(json.dumps(body).encode()), shadow=False)
        return delivery, await delivery.whole()


def _format_answer(delivery: "Delivery") -> str:
    report, reply, votes = delivery.report, delivery.outcome.reply, delivery.outcome.assessment.candidates
    assert report and reply
    confidence, cost = report["confidence"], report["cost_usd"]
    tally = ", ".join(f"{len(candidate.samples)} for {candidate.answer[:40]}" for candidate in votes)
    answer = delivery.outcome.decision and delivery.outcome.decision.answer
    lines = {
        "small answer": answer or "none",
        "confidence": "none" if confidence is None else f"{confidence:.2f}",
        "samples": f"{report['samples']}" + (f" ({tally})" if answer else ""),
        "decision": f"{report['action']} ({report['reason']})" + (", degraded" if report["degraded"] else ""),
        "served by": report["served_by"],
        "cost": "unknown" if cost is None else f"${cost:.6f}",
    }
    return "\n".join(
        [reply.first.content.strip(), "", *(f"{label:<13} {value}" for label, value in lines.items())]
    )
