"""`allroads score`: computes the confidence of samples that are already in a file."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from allroads.cli.options import MaxUsdOption, YesOption, confirm_spending
from allroads.cli.terminal import printable
from allroads.errors import InputError

_NEEDS_CONFIG = "needs --config, whose default route names the judge"


def score(
    file: Annotated[
        Path, typer.Argument(help="JSON Lines with `question` and `samples`; - for standard input.")
    ],
    scorer: Annotated[
        str | None, typer.Option(help="pathweight (the default), pathconv, cenconf, vote or fused.")
    ] = None,
    matcher: Annotated[
        str | None, typer.Option(help="lexical (the default), exact, embedding, nli or llm.")
    ] = None,
    pick: Annotated[
        str | None,
        typer.Option(
            help="vote (the default) gives the most common answer; scorer, the best scored; "
            "first, the first sample's, scored by the others."
        ),
    ] = None,
    answer_pattern: Annotated[
        str | None, typer.Option(help="A regular expression that finds the answer.")
    ] = None,
    step_scorer: Annotated[
        str | None,
        typer.Option(
            help="Score each step too: nibs (our fitted scorer), the paper's nibs-cosine-max, "
            "nibs-cosine-mean, nibs-nli-max or nibs-nli-mean, or gibs."
        ),
    ] = None,
    step_weights: Annotated[Path | None, typer.Option(help="A file from `allroads train`, for gibs.")] = None,
    graph: Annotated[
        str | None, typer.Option(help="Add the reasoning graph to each result: json or dot.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="For --matcher llm: the judge is that of this file's default route.")
    ] = None,
    yes: YesOption = False,
    max_usd: MaxUsdOption = None,
) -> None:
    """Score the samples on each line of a file, and write one result a line."""
    from allroads.confidence.standalone import ScoreOptions, ScoreRequest, local_settings, score_request
    from allroads.files import parse_json, read_json_lines
    from allroads.schema import validate

    flags = {"scorer": scorer, "matcher": matcher, "pick": pick, "step_scorer": step_scorer, "graph": graph}
    options = validate(ScoreOptions, flags, "allroads score")
    chosen = options.model_dump(exclude_unset=True, exclude_none=True)
    local = local_settings(answer_pattern, step_weights, "allroads score")
    if options.matcher == "llm" and config is None:
        raise InputError(f"--matcher llm {_NEEDS_CONFIG}")
    failed, lines = False, list(read_json_lines(file))
    if not lines:
        typer.echo(f"warning: {file} is empty", err=True)
    with _open_judge(config, file, max_usd, yes=yes) if config else contextlib.nullcontext() as ask:
        for where, line in lines:
            try:
                request = validate(ScoreRequest, parse_json(line, where), where).model_copy(update=chosen)
                if request.matcher == "llm" and ask is None:
                    raise InputError(f"{where}: the llm matcher {_NEEDS_CONFIG}")
            except InputError as error:
                # A bad line gets an error as its result, so that the results still line up with the input.
                failed, result = True, {"error": str(error)}
                typer.echo(printable(f"error: {error}"), err=True)
            else:
                result = score_request(request, ask, local)
            typer.echo(json.dumps(result))
    if failed:
        raise typer.Exit(1)


@contextlib.contextmanager
def _open_judge(
    config: Path, file: Path, max_usd: float | None, *, yes: bool
) -> Iterator[Callable[[list[str]], list[str]]]:
    """Yields the config's judge, which asks for consent before its first call. Then prints the calls made."""
    from allroads.offline.replay.live_judge import LiveJudge

    calls = 0
    with LiveJudge(config, None, file, max_usd) as judge:

        def ask_and_count(prompts: list[str]) -> list[str]:
            nonlocal calls
            # Consent is asked only at the first call, since a file may turn out to need no judge.
            confirm_spending(f"the llm matcher calls {judge.settings.model}", yes=yes or calls > 0)
            calls += len(prompts)
            return judge(prompts)

        yield ask_and_count
    typer.echo(f"Calls to the judge, {judge.settings.model}: {calls:,}", err=True)
