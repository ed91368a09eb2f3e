"""The command that trains a base model on generated pages."""

from pathlib import Path
from typing import Annotated

import typer


def pretrain_model(
    output: Annotated[
        Path, typer.Argument(help="The model's directory. A run that was interrupted resumes.")
    ],
    steps: Annotated[int, typer.Option(min=1, help="Each step generates 8 new pages.")] = 20_000,
    batches_per_step: Annotated[
        int, typer.Option(min=1, help="Batches of 8 pages: one new, and the others replayed.")
    ] = 5,
    buffer_batches: Annotated[
        int, typer.Option(min=0, help="Batches kept for replay, at 22 MB of the device's memory each.")
    ] = 200,
    fonts: Annotated[Path, typer.Option(help="The directory that holds the fonts.")] = Path(
        "/usr/share/fonts"
    ),
) -> None:
    """Train a base model on generated pages alone."""
    from cli.console import stderr
    from cli.progress import ConsoleReporter
    from docengine.training.pretraining.trainer import PretrainingOptions, pretrain_base_model

    with ConsoleReporter().track_progress("pretrain", "training on generated pages") as progress:
        pretrain_base_model(
            output, PretrainingOptions(steps, fonts, batches_per_step, buffer_batches), progress
        )
    stderr.print(f"Wrote the model to {output}.")
