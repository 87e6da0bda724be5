"""`allroads tune`: writes the best policy for a budget, from a recording."""

import dataclasses
import gc
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import ForceOption, PriceRatioOption, PricesOption, RouteOption, parse_number
from allroads.cli.outputs import check_output, read_start, write_output
from allroads.cli.terminal import print_page, print_text, progress
from allroads.errors import InputError
from allroads.files import user_path
from allroads.policy.tuned.settings import MAX_WAVES

if TYPE_CHECKING:
    from allroads.fitting.search import Target

_TARGET_PANEL = "Target (give one)"


def tune(
    recording: Annotated[Path, typer.Argument(help="From `allroads record` or `allroads export`.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The policy file to write. Keys that you added to it are kept."),
    ],
    max_cost: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The most to spend, as a share of always calling the large model: 0.3 or 30%.",
            rich_help_panel=_TARGET_PANEL,
        ),
    ] = None,
    max_accuracy_loss: Annotated[
        str | None,
        typer.Option(
            metavar="POINTS",
            help="The most quality to lose against the large model, in points out of 100.",
            rich_help_panel=_TARGET_PANEL,
        ),
    ] = None,
    escalate_percent: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="The share of requests to escalate.", rich_help_panel=_TARGET_PANEL
        ),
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
    """Tune a policy to your requests and budget, and show its cross-validated quality and cost."""
    from threadpoolctl import threadpool_limits

    from allroads.offline.recording.check_results import with_check_results
    from allroads.offline.recording.format import read_recording
    from allroads.offline.recording.pricing import find_pricing
    from allroads.offline.tuning.report import is_tuned, summarise, to_yaml, tuning_page, untuned_keys
    from allroads.offline.tuning.tune import PASSES, TuningJob, tune_policy
    from allroads.policy.settings import PolicySettings, load_policy

    target = _parse_target(
        max_cost=max_cost, max_accuracy_loss=max_accuracy_loss, escalate_percent=escalate_percent
    )
    rows = read_recording(recording)
    pricing = find_pricing(rows, config, route, price_ratio)
    if pricing.recording is None:
        raise InputError(pricing.reason)
    given = load_policy(base, Path()) if base else PolicySettings()
    is_retuning = bool(read_start(output)) and is_tuned(output)
    protected: dict[str, Iterable[Path | None]] = {
        "recording": [recording],
        "--base policy": [user_path(base.strip())] if base and not is_retuning else [],
        "config": [pricing.config],
        "step weights": [given.step_weights],
    }
    check_output(output, "--output", replace=force or is_retuning, protected=protected)
    try:
        in_file = untuned_keys(load_policy(str(output), Path())) if is_retuning else {}
    except InputError as error:
        if not force:
            raise InputError(f"{error}\nFix {output}, or give --force to replace it.") from None
        in_file = {}
    kept = {key: value for key, value in in_file.items() if key not in given.model_fields_set}
    # A first tuning with no --base keeps the route's prompt and comparison settings, as the recording did.
    from_route = untuned_keys(pricing.route.policy) if pricing.route and not (base or is_retuning) else {}
    settings = given.model_copy(update=from_route | kept)
    priced = replace(pricing.recording, rows=with_check_results(pricing.recording.rows, pricing.route))
    # Tuning triggers many garbage collections. Freezing keeps each from walking the loaded recording.
    gc.freeze()
    # The matrices are small, so more threads would only wait for each other.
    with threadpool_limits(1), progress("Tuning", PASSES * len(priced.rows)) as advance:
        tuned = tune_policy(priced, TuningJob(target, max_waves, settings), advance)
    report = summarise(tuned)
    page = tuning_page(report, recording.name)
    prices = f"--config {pricing.config.name}" if pricing.config else f"--price-ratio {price_ratio:g}"
    flags = f"{prices} --{target.kind.replace('_', '-')} {target.value:g}"
    heading = [f"Written by `allroads tune {recording.name} {flags}`.", page.description, *report.findings]
    write_output(output, [to_yaml(tuned.policy, heading, output.parent)])
    if kept:
        typer.echo(f"Kept from {output}: {', '.join(kept)}.", err=True)
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(report), indent=2))
        return
    print_page(page)
    serving = f"Wrote {output}. To serve it, give a route `policy: {output}`."
    if pricing.route and pricing.route.promise:
        serving += " Remove its `promise`, which would overrule the target."
    print_text(f"\n{serving}")


def _parse_target(**options: str | None) -> "Target":
    """Reads the one target option that must be given."""
    from allroads.fitting.search import Target

    given = {name: text for name, text in options.items() if text is not None}
    if len(given) != 1:
        raise InputError("give one target: --max-cost 0.3, --max-accuracy-loss 1 or --escalate-percent 15")
    [(kind, text)] = given.items()
    value = parse_number(text)
    if kind == "max_cost":
        value /= 100 if "%" in text else 1
        if not 0 < value <= 1:
            raise InputError(
                f"--max-cost is a share of the large model's cost, above 0 and up to 1: "
                f"0.3 or 30% (got {text})"
            )
        return Target("max_cost", value)
    if not 0 <= value <= 100:
        raise InputError(f"--{kind.replace('_', '-')} should be a number from 0 to 100 (got {text})")
    return Target("escalate_percent" if kind == "escalate_percent" else "max_accuracy_loss", value)
