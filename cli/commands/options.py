"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

WorkspaceArgument = Annotated[Path, typer.Argument(metavar="WS", help="The workspace directory.")]
AssignmentsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Save a setting; KEY= unsets it. Repeatable."),
]
OutputOption = Annotated[
    Path,
    typer.Option(
        "-o",
        "--output",
        metavar="PATH",
        help="A directory, or one file: .json, .jsonl, .parquet, .md or .xml.",
    ),
]
MinScoreOption = Annotated[
    float, typer.Option("--min-score", min=0, max=1, metavar="S", help="Omit regions with a lower score.")
]
ImagesOption = Annotated[bool, typer.Option("--images", help="Also write each page as an image.")]
