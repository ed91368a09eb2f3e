"""The command that applies a model to new pages."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cli.commands.options import ImagesOption, MinScoreOption, OutputOption
from docengine.formats.registry import choose_output_format, list_writable_formats

_FORMAT_NAMES = [file_format.name for file_format in list_writable_formats()]
OutputFormat = StrEnum("OutputFormat", {name: name for name in _FORMAT_NAMES})  # type: ignore[misc]

# The modules that worker processes import in advance.
_VISION_MODULES = ("docengine.prediction.model",)
_TEXT_MODULES = (
    "docengine.ocr.reader",
    "docengine.priors.local.model",
    "scipy.spatial",
    "scipy.sparse.csgraph",
)


def predict_regions(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", help="A workspace or an exported model.")],
    input_paths: Annotated[
        list[Path], typer.Argument(metavar="PATH", help="PDFs, images, or directories of them.")
    ],
    output_path: OutputOption,
    format_name: Annotated[
        OutputFormat | None, typer.Option("--format", help="Default: the format that the suffix of -o names.")
    ] = None,
    min_score: MinScoreOption = 0.0,
    with_images: ImagesOption = False,
    vision_only: Annotated[
        bool, typer.Option("--vision-only", help="Skip text extraction: faster on scans, but less accurate.")
    ] = False,
    accepted_only: Annotated[
        bool, typer.Option("--accepted-only", help="In COCO, omit the rejected candidates, which AP needs.")
    ] = False,
    trust_config: Annotated[
        bool, typer.Option("--trust-config", help="Allow a third-party detector config, which can run code.")
    ] = False,
) -> None:
    """Write the layout and the text of new pages, without calling an LLM. An interrupted run resumes."""
    from docengine.execution.parallel import start_workers

    file_format = choose_output_format(format_name, output_path)
    start_workers(*_VISION_MODULES, *(() if vision_only else _TEXT_MODULES))
    # These are imported while the workers start.
    from cli.prediction import PredictOptions, run_prediction
    from docengine.formats.writer import OutputRequest

    request = OutputRequest(file_format, output_path, "predict", with_images)
    options = PredictOptions(min_score, vision_only, accepted_only, trust_config)
    run_prediction(model_path, input_paths, request, options)
