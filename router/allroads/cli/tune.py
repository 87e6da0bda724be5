"""`allroads tune`: the best policy for a budget, from a recording."""

import dataclasses
import gc
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import ForceOption, PriceRatioOption, PricesOption, RouteOption
from allroads.cli.outputs import check_output, head, write_output
from allroads.errors import InputError
from allroads.files import user_path
from allroads.policy.tuned.settings import MAX_WAVES

if TYPE_CHECKING:
    from allroads.fitting.targets import Target

_TARGET = "Target (give one)"


def tune(
    recording: Annotated[Path, typer.Argument(help="From `allroads record` or `allroads export`.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The policy file to write. A tuned one keeps its own keys.")
    ],
    max_cost: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The most to spend, as a share of always calling the large model: 0.3 or 30%.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    max_accuracy_loss: Annotated[
        str | None,
        typer.Option(
            metavar="POINTS",
            help="The most quality to give up against the large model.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    escalate_percent: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="The share of requests to escalate.", rich_help_panel=_TARGET),
    ] = None,
    config: PricesOption = None,
    route: RouteOption = None,
    price_ratio: PriceRatioOption = None,
    max_waves: Annotated[
        int,
        typer.Option(min=1, max=MAX_WAVES, help="The most rounds of calls that a request may wait for."),
    ] = 4,
    base: Annotated[
        str | None,
        typer.Option(
            help="The policy that the recording was made with, as a name or a file of policy keys, "
            "to keep its open_ended, prompt, json_fields and so on.",
            show_default="the route's policy",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    force: ForceOption = False,
) -> None:
    """Write the policy that gets the most from a budget on your requests, with cross-validated figures."""
    from threadpoolctl import threadpool_limits

    from allroads.cli.terminal import progress, say, show
    from allroads.offline.recording.format import read_recording
    from allroads.offline.recording.pricing import find_pricing
    from allroads.offline.tuning.policy_file import is_tuned, keys_of, to_yaml
    from allroads.offline.tuning.report import summarise
    from allroads.offline.tuning.tune import PASSES, TuningJob, tune_policy
    from allroads.policy.loading import load_policy
    from allroads.policy.settings import PolicySettings

    target = _target(
        max_cost=max_cost, max_accuracy_loss=max_accuracy_loss, escalate_percent=escalate_percent
    )
    rows = read_recording(recording)
    pricing = find_pricing(rows, config, route, price_ratio)
    if pricing.lineup is None:
        raise InputError(pricing.reason)
    given = load_policy(base, Path()) if base else PolicySettings()
    again = bool(head(output)) and is_tuned(output)
    spare: dict[str, Iterable[Path | None]] = {
        "recording": [recording],
        "--base policy": [user_path(base.strip())] if base and not again else [],
        "config": [pricing.config],
        "step weights": [given.step_weights],
    }
    check_output(output, "--output", replace=force or again, spare=spare)
    try:
        own = keys_of(load_policy(str(output), Path())) if again else {}
    except InputError as error:
        if not force:
            raise InputError(f"{error}\nMend {output}, or give --force to replace it.") from None
        own = {}
    kept = {key: value for key, value in own.items() if key not in given.model_fields_set}
    # The recording was made by the route's policy, so its way of asking and comparing carries over.
    routes = keys_of(pricing.route.policy) if pricing.route and not (base or again) else {}
    settings = given.model_copy(update=routes | kept)
    # Reading makes much garbage, and each collection would walk the whole recording again.
    gc.freeze()
    # The matrices are small, so more threads would only wait for each other.
    with threadpool_limits(1), progress("Tuning", PASSES * len(pricing.lineup.rows)) as advance:
        tuned = tune_policy(pricing.lineup, TuningJob(target, max_waves, settings), advance)
    summary = summarise(tuned)
    prices = f"--config {pricing.config.name}" if pricing.config else f"--price-ratio {price_ratio:g}"
    flags = f"{prices} --{target.kind.replace('_', '-')} {target.value:g}"
    heading = [f"Written by `allroads tune {recording.name} {flags}`.", summary.headline(), *summary.findings]
    write_output(output, [to_yaml(tuned.policy, heading, output.parent)])
    if kept:
        typer.echo(f"Kept from {output}: {', '.join(kept)}.", err=True)
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(summary), indent=2))
        return
    show(summary.table())
    serving = f"Wrote {output}. To serve it, give a route `policy: {output}`."
    if pricing.route and pricing.route.promise:
        serving += " Take out its `promise`, which would overrule the target."
    for line in ("", *summary.findings, "", serving):
        say(line)


def _target(**options: str | None) -> "Target":
    from allroads.fitting.targets import Target

    given = {name: text for name, text in options.items() if text is not None}
    if len(given) != 1:
        raise InputError("give one target: --max-cost 0.3, --max-accuracy-loss 1 or --escalate-percent 15")
    [(kind, text)] = given.items()
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if kind == "max_cost":
        value /= 100 if "%" in text else 1
        if not 0 < value <= 1:
            raise InputError(
                f"--max-cost is a share of always-large, above 0 and up to 1: 0.3 or 30% (got {text})"
            )
        return Target("max_cost", value)
    if not 0 <= value <= 100:
        raise InputError(f"--{kind.replace('_', '-')} should be a number from 0 to 100 (got {text})")
    return Target("escalate_percent" if kind == "escalate_percent" else "max_accuracy_loss", value)
