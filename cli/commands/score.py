"""The command that scores any tool's predictions."""

import json
from pathlib import Path
from typing import Annotated

import typer

from docengine.errors import UserError


def score_predictions(
    ground_truth_path: Annotated[
        Path, typer.Argument(metavar="GROUND_TRUTH", help="Labels, in any format that --labels takes.")
    ],
    predictions_path: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="In any such format, or a COCO results list.")
    ],
    class_mappings: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="OLD=NEW", help="Rename a class in both files. OLD= drops it."),
    ] = None,
    min_score: Annotated[
        float,
        typer.Option(metavar="SCORE", min=0, max=1, help="The lowest score for precision, recall and F1."),
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows of the metrics table.")] = False,
) -> None:
    """Score any tool's predictions: precision, recall and F1 at IoU 0.5, and AP."""
    from cli.console import print_warning
    from cli.metric_tables import print_metric_tables
    from stages.operations.score import PREDICTIONS_SOURCE, score_files

    class_map = {}
    for mapping in class_mappings or []:
        old_name, separator, class_map[old_name] = mapping.partition("=")
        if not old_name or not separator:
            raise UserError(f"Invalid --map {mapping!r}. Pass OLD=NEW, or OLD= to drop the class.")
    result = score_files(ground_truth_path, predictions_path, class_map, min_score)
    rows = [metric._asdict() for metric in result.metrics]
    if as_json:
        typer.echo(json.dumps(rows, indent=1))
    else:
        print_metric_tables(rows, [PREDICTIONS_SOURCE], f"the pages of {ground_truth_path.absolute().name}")
    for warning in result.warnings:
        print_warning(f"WARNING: {warning}")
