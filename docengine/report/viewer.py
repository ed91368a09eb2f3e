"""The JSON data of the page viewer: each page's image, text and regions, in the table frame."""

import base64
import io
from collections.abc import Iterator, Mapping

from PIL import Image

from docengine.documents.loader import load_rgb
from docengine.errors import PageError
from docengine.evaluation.metrics import MIN_CALIBRATION_SCORE
from docengine.execution.parallel import map_pages
from docengine.progress import ProgressCallback
from docengine.report.explanation import CalibrationCoefficients, explain_fused_regions
from docengine.report.sampling import SampledPage
from docengine.storage.rows import Row, find_rows_centred_inside, get_row_box
from docengine.structures.page import Page
from docengine.workspace.reader import PageRows, WorkspaceReader

_IMAGE_LONG_SIDE, _WEBP_QUALITY = 1100, 35
"""Body text is just legible, at about 60 KB per page."""
_MAX_WEBP_SIDE = 16_383


def build_viewer_pages(
    reader: WorkspaceReader,
    sample: Mapping[str, SampledPage],
    calibration: CalibrationCoefficients,
    progress: ProgressCallback,
) -> list[Row]:
    """Return one entry per sampled page, with its `image`, or with the `error` that prevented rendering."""
    all_rows = reader.query_page_rows(list(sample))
    images = map_pages(_encode_page_image, [page_rows.page for page_rows in all_rows])
    entries = []
    for page_rows, (page, image) in zip(all_rows, images, strict=True):
        image_fields = {"error": str(image)} if isinstance(image, PageError) else {"image": image}
        entries.append(
            _serialize_page(page_rows, calibration) | sample[page.page_id]._asdict() | image_fields
        )
        progress(len(entries) / len(all_rows))
    return entries


def _encode_page_image(page: Page) -> str:
    """Render the page as a WebP data URL. Raises `PageError`."""
    long_side = min(_IMAGE_LONG_SIDE, max(page.width, page.height)) * page.magnification
    pixels = load_rgb(page, page.get_frame(min(round(long_side), _MAX_WEBP_SIDE)))
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", quality=_WEBP_QUALITY, method=2)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _serialize_page(page_rows: PageRows, calibration: CalibrationCoefficients) -> Row:
    page = page_rows.page
    return {
        "id": page.page_id,
        "name": page.name,
        "split": page.split,
        "width": page.width,
        "height": page.height,
        "lines": [[line["text"], *map(round, get_row_box(line))] for line in page_rows.lines],
        "regions": [
            region
            for layer in page_rows.regions
            for region in _serialize_layer(page_rows, layer, calibration)
        ],
    }


def _serialize_layer(page_rows: PageRows, layer: str, calibration: CalibrationCoefficients) -> Iterator[Row]:
    regions = page_rows.regions[layer]
    if layer != "labels":
        regions = [row for row in regions if row["score"] >= MIN_CALIBRATION_SCORE or row.get("accepted")]
        regions = sorted(regions, key=lambda row: -row["score"])
    # A generator, which is advanced for the fused layer only.
    explanations = explain_fused_regions(regions, page_rows, calibration)
    for row, line_indices in zip(regions, find_rows_centred_inside(page_rows.lines, regions), strict=True):
        entry = {
            "id": row["region_id"],
            "layer": layer,
            "label": row["label"],
            "score": round(row["score"], 3),
            "box": [round(value, 1) for value in get_row_box(row)],
            "lines": line_indices,
        }
        if row["polygon"]:
            entry["rings"] = [[round(value) for value in ring] for ring in row["polygon"]]
        if layer == "fused":
            entry |= {"accepted": row["accepted"], "explanation": vars(next(explanations))}
        yield entry
