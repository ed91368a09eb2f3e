"""The `explain` operation: reads everything that the tables record about one fused region."""

from dataclasses import dataclass
from pathlib import Path

from docengine.errors import UserError
from docengine.fusion.model import FusionModel
from docengine.report.explanation import CalibrationCoefficients, Explanation, explain_fused_regions
from docengine.storage.rows import Row, find_rows_centred_inside
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.sql import retry_on_table_change
from docengine.workspace.workspace import Workspace
from stages import fuse


@dataclass(frozen=True)
class ExplainedRegion:
    """A row of `fused_regions`, with its page, its text and the derivation of its score."""

    region: Row
    page: Page
    text: list[str]
    """The text lines whose centres are inside the box."""
    explanation: Explanation


def explain_region(root: Path, region_id: str) -> ExplainedRegion:
    """Explain the fused region `region_id` of the workspace at `root`. Raises `UserError` if unknown."""
    return retry_on_table_change(lambda: _read_explanation(root, region_id))


def _read_explanation(root: Path, region_id: str) -> ExplainedRegion:
    reader = WorkspaceReader(Workspace.open(root))
    with reader.connect_sql():
        regions = reader.query_rows("from fused_regions where region_id = $id", id=region_id)[:1]
        if not regions:
            raise UserError(
                f"No fused region has the id {region_id!r}. To list ids, run: "
                f'docengine sql {root} "select region_id, label, score from fused_regions limit 10"'
            )
        pages = reader.query_page_rows([regions[0]["page_id"]])
    if not pages:
        raise UserError(
            f"fused_regions is stale: the page of {region_id!r} was removed. Run: docengine run {root}"
        )
    (rows,) = pages
    (line_indices,) = find_rows_centred_inside(rows.lines, regions)
    (explanation,) = explain_fused_regions(regions, rows, load_calibration_parameters(reader))
    return ExplainedRegion(
        regions[0], rows.page, [rows.lines[index]["text"] for index in line_indices], explanation
    )


def load_calibration_parameters(reader: WorkspaceReader) -> CalibrationCoefficients:
    """Return the Platt intercept and slope by class name, or an empty mapping without a fusion model."""
    try:
        calibration = FusionModel.load(reader.workspace.root / fuse.MODEL_DIRECTORY).calibration
    except (FileNotFoundError, ValueError):  # not fitted yet, or corrupt, which `status` reports
        return {}
    pairs = zip(calibration.intercepts.tolist(), calibration.slopes.tolist(), strict=True)
    return dict(zip(reader.classes, pairs, strict=False))
