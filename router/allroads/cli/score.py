"""`allroads score`: confidence for samples that are already in a file."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from allroads.errors import InputError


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
        typer.Option(help="vote (the default) gives the most common answer; scorer, the best scored."),
    ] = None,
    answer_pattern: Annotated[
        str | None, typer.Option(help="A regular expression that finds the answer.")
    ] = None,
    step_scorer: Annotated[str | None, typer.Option(help="Score each step too: nibs or gibs.")] = None,
    step_weights: Annotated[Path | None, typer.Option(help="A file from `allroads train`, for gibs.")] = None,
    graph: Annotated[
        str | None, typer.Option(help="Add the reasoning graph to each result: json or dot.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="The configured model that --matcher llm asks.")] = None,
    config: Annotated[Path, typer.Option(help="The configuration that holds the judge.")] = Path(
        "config.yaml"
    ),
) -> None:
    """Score the samples on each line of a file, and write one result a line."""
    from allroads.confidence.scoring import ScoreOptions, ScoreRequest, local_settings, score_request
    from allroads.files import json_lines, parse_json
    from allroads.schema import validate

    flags = {"scorer": scorer, "matcher": matcher, "pick": pick, "step_scorer": step_scorer, "graph": graph}
    options = validate(ScoreOptions, flags, "allroads score")
    chosen = options.model_dump(exclude_unset=True, exclude_none=True)
    local = local_settings(answer_pattern, step_weights, "allroads score")
    if options.matcher == "llm" and judge is None:
        raise InputError(f"--matcher llm needs --judge, the name of a model in {config} (see --config)")
    failed = False
    with _judge(config, judge) if judge else contextlib.nullcontext() as ask:
        for where, line in json_lines(file):
            try:
                request = validate(ScoreRequest, parse_json(line, where), where).model_copy(update=chosen)
                if request.matcher == "llm" and ask is None:
                    raise InputError(f"{where}: the llm matcher needs --judge")
            except InputError as error:
                # The bad line keeps its place, so that results still line up with the input.
                failed, result = True, {"error": str(error)}
                typer.echo(f"error: {error}", err=True)
            else:
                result = score_request(request, ask, local)
            typer.echo(json.dumps(result))
    if failed:
        raise typer.Exit(1)


@contextlib.contextmanager
def _judge(path: Path, model: str) -> Iterator[Callable[[list[str]], list[str]]]:
    from allroads.config import load_config
    from allroads.engine import Engine
    from allroads.schema import suggestion

    config = load_config(path)
    if model not in config.models:
        raise InputError(f"--judge: '{model}' is not a model in {path}. {suggestion(model, config.models)}")
    engine, tokens = Engine(config), []

    async def ask(prompt: str) -> str:
        reply = await engine.call(
            model, {"messages": [{"role": "user", "content": prompt}], "temperature": 0}
        )
        tokens.append((reply.get("usage") or {}).get("total_tokens") or 0)
        return reply["choices"][0]["message"]["content"] or ""

    async def ask_all(prompts: list[str]) -> list[str]:
        return await asyncio.gather(*map(ask, prompts))

    with asyncio.Runner() as runner:
        runner.run(engine.__aenter__())
        try:
            yield lambda prompts: runner.run(ask_all(prompts))
        finally:
            runner.run(engine.__aexit__())
            typer.echo(f"{model} as judge: {len(tokens):,} calls, {sum(tokens):,} tokens", err=True)
