"""`allroads tune`: the best policy for a budget, from a recording."""

import dataclasses
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import ForceOption
from allroads.cli.outputs import check_output, head, write_output
from allroads.errors import InputError
from allroads.policy.tuned.settings import MAX_WAVES

if TYPE_CHECKING:
    from allroads.tuning.targets import Target

_TARGET = "Target (give one)"


def tune(
    recording: Annotated[Path, typer.Argument(help="From `allroads record` or `allroads export`.")],
    price_ratio: Annotated[
        float, typer.Option(help="The large model's price for a token, over the small one's.")
    ],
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
            help="The most accuracy to give up against the large model.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    escalate_percent: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="The share of requests to escalate.", rich_help_panel=_TARGET),
    ] = None,
    max_waves: Annotated[
        int,
        typer.Option(min=1, max=MAX_WAVES, help="The most rounds of samples that a request may wait for."),
    ] = 4,
    base: Annotated[
        str | None,
        typer.Option(
            help="The policy that the recording was made with, as a name or a file of policy keys, "
            "to keep its open_ended, prompt, matcher and so on."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    force: ForceOption = False,
) -> None:
    """Write the policy that gets the most from a budget on your questions, with cross-validated figures."""
    from allroads.cli.display import progress, say, show
    from allroads.confidence.assessor import prepare
    from allroads.policy.loading import load_policy
    from allroads.policy.settings import PolicySettings
    from allroads.recording.format import read_recording
    from allroads.tuning.policy_file import is_tuned, own_keys, to_yaml
    from allroads.tuning.report import summarise
    from allroads.tuning.tune import PASSES, Job, tune_policy

    target = _target(
        max_cost=max_cost, max_accuracy_loss=max_accuracy_loss, escalate_percent=escalate_percent
    )
    if not 0 < price_ratio < math.inf:
        raise InputError(f"--price-ratio should be above 0, such as 20 (got {price_ratio:g})")
    given = load_policy(base, Path()) if base else PolicySettings()
    again = bool(head(output)) and is_tuned(output)
    spare: dict[str, Iterable[Path | None]] = {
        "recording": [recording],
        "--base policy": [Path(base.strip()).expanduser()] if base and not again else [],
        "step weights": [given.step_weights],
    }
    check_output(output, "--output", replace=force or again, spare=spare)
    try:
        own = own_keys(output) if again else {}
    except InputError as error:
        if not force:
            raise InputError(f"{error}\nMend {output}, or give --force to replace it.") from None
        own = {}
    kept = {key: value for key, value in own.items() if key not in given.model_fields_set}
    settings = given.model_copy(update=kept)
    if settings.matcher == "llm":
        raise InputError(
            f"{output if 'matcher' in kept else '--base'}: the llm matcher needs a live judge, "
            "and tuning calls no model. Choose another."
        )
    prepare(settings)
    rows = read_recording(recording)
    with progress("Tuning", PASSES * len(rows)) as advance:
        tuned = tune_policy(rows, Job(target, price_ratio, max_waves, settings), advance)
    summary = summarise(tuned, len(rows))
    flags = f"--price-ratio {price_ratio:g} --{target.kind.replace('_', '-')} {target.value:g}"
    heading = [f"Written by `allroads tune {recording.name} {flags}`.", summary.headline(), *summary.findings]
    write_output(output, [to_yaml(tuned.policy, heading, output.parent)])
    if kept:
        typer.echo(f"Kept from {output}: {', '.join(kept)}.", err=True)
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(summary), indent=2))
        return
    show(summary.table())
    for line in ("", *summary.findings, "", f"Wrote {output}. To serve it, give a route `policy: {output}`."):
        say(line)


def _target(**options: str | None) -> "Target":
    from allroads.tuning.targets import Target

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
