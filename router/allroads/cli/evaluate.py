"""`allroads eval`: what the proxy would do on a recording."""

import contextlib
import gc
import json
import math
import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allroads.cli.options import (
    ForceOption,
    MaxUsdOption,
    PriceRatioOption,
    PricesOption,
    RouteOption,
    YesOption,
    confirm_spending,
)
from allroads.cli.outputs import check_output, head, write_output
from allroads.errors import InputError
from allroads.files import user_path

if TYPE_CHECKING:
    from allroads.config.routes import Promise
    from allroads.offline.recording.pricing import PricedRecording, Pricing
    from allroads.offline.report.html import Page
    from allroads.offline.report.model import PromiseReplay, Report
    from allroads.policy.settings import PolicySettings

_STEPS = "For a file of labelled steps"
_MAX_LOSS = "2"
_PLOT_START = '<svg data-generator="allroads eval"'
_REPORT_TITLE = "· allroads eval</title>"


def evaluate(
    recording: Annotated[Path, typer.Argument(help="From `allroads record`, or a file of labelled steps.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help="A policy's file or name. Repeatable.", show_default="the route's and the ready-made ones"
        ),
    ] = None,
    max_loss: Annotated[
        str | None,
        typer.Option(
            metavar="POINTS",
            help="The most quality, in points out of 100, that the recommendation may lose.",
            show_default=_MAX_LOSS,
        ),
    ] = None,
    promise: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PERCENT",
            help="Also replay a promise that at most this share of replies are worse. Repeatable.",
            show_default="the route's, if it has one",
        ),
    ] = None,
    config: PricesOption = None,
    route: RouteOption = None,
    price_ratio: PriceRatioOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the tables.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write the report as one HTML file.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also write the quality-against-cost plot as SVG.")
    ] = None,
    matcher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="embedding|nli|llm",
            help="Add a slow matcher to the ablation. llm calls the config's judge, for the paper's "
            "policies too, and is paid for. Repeatable.",
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Use this many rows, chosen at random with a fixed seed.")
    ] = None,
    step_scorer: Annotated[
        list[str] | None,
        typer.Option(
            help="nibs is ours; the paper's NIBS is nibs-cosine-* and nibs-nli-*. Repeatable.",
            show_default="nibs",
            rich_help_panel=_STEPS,
        ),
    ] = None,
    consensus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="leading|correct|all", help="Repeatable.", show_default="leading", rich_help_panel=_STEPS
        ),
    ] = None,
    step_weights: Annotated[
        list[Path] | None, typer.Option(help="From `allroads train`. Repeatable.", rich_help_panel=_STEPS)
    ] = None,
    force: ForceOption = False,
    yes: YesOption = False,
    max_usd: MaxUsdOption = None,
) -> None:
    """Compare the models and the policies on a recording, and recommend one."""
    from allroads.cli.terminal import track
    from allroads.offline.report.glossary import OF_STEPS
    from allroads.offline.report.html import Page, cost_plot, page_of
    from allroads.research.steps import evaluate_steps, is_steps_file

    spare: dict[str, Iterable[Path | None]] = {
        "recording": [recording],
        "policy": [user_path(name.strip()) for name in policy or ()],
        "config": [config and user_path(config)],
        "step weights": step_weights or (),
    }
    if html:
        check_output(html, "--html", replace=force or _is_ours(html), spare=spare)
    if plot:
        check_output(plot, "--plot", replace=force or _is_ours(plot), spare=spare | {"HTML report": [html]})
    if str(recording) == "-" or recording.is_fifo():
        raise InputError("`eval` reads the recording twice, so it needs a file and not a pipe")
    if is_steps_file(recording):
        _refuse(
            "a file of labelled steps",
            policy=policy,
            max_loss=max_loss,
            promise=promise,
            price_ratio=price_ratio,
            plot=plot,
            matcher=matcher,
            config=config,
            route=route,
        )
        steps = evaluate_steps(
            recording,
            scorers=step_scorer or ["nibs"],
            consensus=consensus or ["leading"],
            weights=step_weights or [],
            limit=limit,
            track=track,
        )
        data, shown = steps.to_json(), Page(recording.name, [OF_STEPS, *steps.tables])
    else:
        _refuse("a recording", step_scorer=step_scorer, consensus=consensus, step_weights=step_weights)
        report = _evaluate_recording(
            recording,
            policy or [],
            promise or [],
            config,
            route,
            price_ratio,
            matcher or [],
            limit,
            _points(max_loss or _MAX_LOSS) / 100,
            max_usd,
            yes=yes,
        )
        shown = page_of(report)
        data = report.to_json() | {"date": str(shown.date), "findings": shown.findings}
        if plot:
            write_output(plot, [cost_plot(report)])
    if html:
        write_output(html, [shown.to_html()])
    if as_json:
        typer.echo(json.dumps(data, indent=2))
    else:
        _print(shown)


def _print(page: "Page") -> None:
    from allroads.cli.terminal import say, show
    from allroads.offline.report.parts import Glossary, Notes, Recommendation
    from allroads.tables import Table

    def section(title: str, lines: Iterable[str]) -> None:
        say("")
        say(title, "bold")
        for line in lines:
            say(line)

    say(f"{page.title}, {page.date}. {page.description}".strip())
    for part in page.parts:
        match part:
            case Recommendation():
                section(f"{part.title}: {part.headline}", map(": ".join, part.points.items()))
                show(part.comparison)
            case Table():
                show(part)
            case Notes():
                section(part.title, part.paragraphs)
            case Glossary():
                section(part.title, [part.introduction, *map(": ".join, part.terms.items())])
    # Once the tables have scrolled by, the eye lands here.
    if isinstance(first := page.parts[0], Recommendation):
        section(f"{first.title}: {first.headline}", ["The reasons and the comparison are at the top."])


def _is_ours(path: Path) -> bool:
    """A report or a plot, which costs nothing to make again."""
    start = head(path).decode(errors="replace")
    return start.startswith(_PLOT_START) or (start.startswith("<!doctype html>") and _REPORT_TITLE in start)


def _refuse(kind: str, **options: object) -> None:
    if given := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise InputError(f"{given[0]} does not apply to {kind}")


def _evaluate_recording(
    recording: Path,
    names: list[str],
    percents: list[str],
    config: Path | None,
    route: str | None,
    price_ratio: float | None,
    matchers: list[str],
    limit: int | None,
    max_loss: float,
    max_usd: float | None,
    *,
    yes: bool,
) -> "Report":
    from allroads.cli.terminal import progress
    from allroads.confidence.assessor import prepare
    from allroads.confidence.settings import ScoringSettings
    from allroads.offline.evaluation.caveats import of_route
    from allroads.offline.evaluation.contenders import asks_for_judge, by_default, line_up
    from allroads.offline.evaluation.evaluate import Evaluation
    from allroads.offline.recording.format import read_recording
    from allroads.offline.recording.pricing import PricedRecording, Pricing, at_tuned_prices, find_pricing
    from allroads.offline.replay.live_judge import LiveJudge
    from allroads.policy.loading import load_policy
    from allroads.research.ablations import Methods
    from allroads.schema import validate

    def needs_judge() -> bool:
        return judges_all or any(map(asks_for_judge, policies.values()))

    policies = {name: load_policy(name, Path()) for name in names}
    asked = [*map(_percent, percents)]
    extra = [validate(ScoringSettings, {"matcher": name}, "--matcher") for name in matchers]
    judges_all = any(settings.matcher == "llm" for settings in extra)
    if config is None and judges_all:
        raise InputError("--matcher llm asks a live model to compare steps. Give --config.")
    rows = read_recording(recording)
    if limit and limit < len(rows):
        rows = [rows[index] for index in sorted(random.Random(0).sample(range(len(rows)), limit))]
    try:
        pricing = find_pricing(rows, config, route, price_ratio)
    except InputError as misfit:
        # The config may have been given for its judge alone.
        if price_ratio is not None or not needs_judge():
            raise
        pricing = Pricing(None, f"--config gives no prices: {misfit}")
    policies = policies or by_default(pricing.route.policy if pricing.route else None)
    # A judge's calls are paid for, so only a config that was named gives one.
    judge = LiveJudge(config, route, recording, max_usd) if config and needs_judge() else None
    if judge:
        confirm_spending(f"the llm matcher calls {judge.settings.model}", yes=yes)
    sources = [(str(pricing.config or "--price-ratio"), pricing.lineup)]
    sources += [(name, at_tuned_prices(rows, settings)) for name, settings in policies.items()]
    source, lineup = next(
        ((name, found) for name, found in sources if found), (None, PricedRecording.unpriced(rows))
    )
    notes = [*of_route(pricing.route)] if pricing.route else []
    if source is None:
        notes.append(f"Costs are unknown. {pricing.reason}")
    judges = {name: judge for name, settings in policies.items() if judges_all or asks_for_judge(settings)}
    contenders, left_out = line_up(policies, lineup, judges, are_named=bool(names))
    notes += left_out
    for each in (*extra, *(contender.settings for contender in contenders)):
        prepare(each)
    # Scoring makes much garbage, and each collection would walk the whole recording again.
    gc.freeze()
    replays: list[PromiseReplay] = []
    if promises := _promises(asked, pricing):
        own = pricing.route.policy if pricing.route else next(iter(policies.values()))
        try:
            replays = _replay_promises(promises, lineup, own, pricing, notes)
        except InputError as error:
            if asked:
                raise
            notes.append(f"The route's promise was not replayed: {error}")
    with (
        progress("Evaluating", len(lineup.rows) * (1 + len(contenders))) as advance,
        judge or contextlib.nullcontext(),
    ):
        methods = Methods([settings.matcher for settings in extra], next(iter(policies.values())), judge)
        evaluation = Evaluation(lineup, methods, advance)
        # The same goes for the readings that the marks keep.
        gc.freeze()
        return replace(
            evaluation.report(recording.name, contenders, source, notes, max_loss), promises=replays
        )


def _number(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        return math.nan


def _points(text: str) -> float:
    if not 0 <= (points := _number(text)) <= 100:
        raise InputError(f"--max-loss is a number of points from 0 to 100, such as 2 (got {text})")
    return points


def _percent(text: str) -> float:
    percent = _number(text)
    if not 0 < percent < 100:
        raise InputError(f"--promise is a percentage above 0 and under 100, such as 5 (got {text})")
    return percent


def _promises(percents: list[float], pricing: "Pricing") -> "list[Promise]":
    """Those that were asked for, at the route's confidence, or else the route's own."""
    from allroads.config.routes import Promise

    own = pricing.route.promise if pricing.route else None
    kept = {"confidence": own.confidence} if own else {}
    asked = [Promise(max_worse_percent=percent, **kept) for percent in dict.fromkeys(percents)]
    return asked or ([own] if own else [])


def _replay_promises(
    promises: "list[Promise]",
    lineup: "PricedRecording",
    policy: "PolicySettings",
    pricing: "Pricing",
    notes: list[str],
) -> "list[PromiseReplay]":
    """Adds to `notes` what the replay had to assume."""
    from allroads.cli.terminal import track
    from allroads.offline.tuning.promise_cases import grading_terms, read_recorded
    from allroads.offline.tuning.promise_replay import PromiseSimulation

    if not lineup.is_priced:
        raise InputError(f"a promise weighs cost against risk, so it needs prices. {pricing.reason}")
    grader, assumed = grading_terms(lineup, pricing)
    requests = [read_recorded(row, policy) for row in track(lineup.rows, "Reading")]
    rehearsal = PromiseSimulation(requests, lineup, policy, grader)
    replays = [rehearsal.replay(promise) for promise in track(promises, "Replaying promises")]
    notes += assumed
    return replays
