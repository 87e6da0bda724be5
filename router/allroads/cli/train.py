"""`allroads train`: fits the GIBS step scorer to a recording."""

from itertools import islice
from pathlib import Path
from typing import Annotated, get_args

import typer

from allroads.cli.options import ForceOption
from allroads.cli.outputs import check_output, write_output
from allroads.confidence.scoring.matchers.encoders import EMBEDDING_MODEL
from allroads.errors import InputError
from allroads.schema import suggestion


def train(
    recordings: Annotated[list[Path], typer.Argument(help="One or more files from `allroads record`.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "gibs.safetensors"
    ),
    graphs: Annotated[int, typer.Option(min=1, help="The most chains to train on.")] = 2000,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="The same seed gives the same weights.")] = 0,
    encoder: Annotated[
        str, typer.Option(help="A sentence-transformers model: its name or folder.")
    ] = EMBEDDING_MODEL,
    without: Annotated[
        list[str] | None,
        typer.Option(
            metavar="edge-encoder|graph-encoder|agreement",
            help="Train without this part of the network. Repeatable.",
        ),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Train the GIBS step scorer on your own recording. It needs no step labels."""
    from allroads.cli.terminal import track
    from allroads.confidence.scoring.stepwise import gibs
    from allroads.offline.recording.format import read_recording

    parts = get_args(gibs.Part)
    named = {name.strip().lower().replace("_", "-") for name in without or ()}
    for name in named.difference(parts):
        raise InputError(f"--without: '{name}' is not a part of GIBS. {suggestion(name, parts)}")
    if len(named) == len(parts):
        raise InputError("--without leaves nothing to train. Keep at least one part.")
    check_output(output, "--output", replace=force, protected={"recording": recordings})
    gibs.require_gibs()
    # This module imports torch, so it must come after `require_gibs` has checked that torch is installed.
    from allroads.research import gibs_training

    rows = [row for path in recordings for row in read_recording(path)]

    chosen = list(
        track(islice(gibs_training.training_examples(rows, seed), graphs), "Reading chains", graphs)
    )
    if not chosen:
        raise InputError(
            "nothing to train on: GIBS needs questions with at least two small replies that show steps, "
            "one of them correct"
        )
    typer.echo(f"Training on {len(chosen):,} graphs.", err=True)

    # A folder is stored by its full path, so that the weights load from anywhere.
    encoder = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
    left_out = tuple(part for part in parts if part in named)
    head, losses = gibs_training.train(chosen, encoder=encoder, without=left_out, seed=seed, track=track)
    write_output(output, head.to_bytes())
    typer.echo(
        f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}. Wrote {output}. To use it:\n"
        f"  allroads score --step-scorer gibs --step-weights {output} FILE\n"
        f"or in a policy:\n  step_scorer: gibs\n  step_weights: {output.resolve()}"
    )
