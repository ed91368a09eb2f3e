"""Conversion between table rows and the library's types. No function changes a coordinate frame."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from docengine.geometry.boxes import compute_box_centers, to_box_array
from docengine.geometry.regions import Regions
from docengine.storage.schemas import BOX_COLUMN_NAMES
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word

Row = dict[str, Any]
_LINE_COLUMNS = ("text", "confidence", "block", "engine", "font_size", "bold", "italic", "font")


def regions_to_rows(page: Page, regions: Regions, classes: Sequence[str], id_prefix: str) -> list[Row]:
    """Convert `regions`, in the table frame, to rows with the ids ID_PREFIX-PAGE_ID-INDEX."""
    rows = [
        {
            "region_id": f"{id_prefix}-{page.page_id}-{index}",
            "page_id": page.page_id,
            "label": classes[label],
            "score": score,
            **dict(zip(BOX_COLUMN_NAMES, box, strict=True)),
        }
        for index, (box, label, score) in enumerate(
            zip(regions.boxes.tolist(), regions.labels.tolist(), regions.scores.tolist(), strict=True)
        )
    ]
    optional_columns = {
        "polygon": regions.polygons,
        "variance": regions.variances,
        "embedding": regions.embeddings,
    }
    for column, values in optional_columns.items():
        if values is not None:
            for row, value in zip(rows, values, strict=True):
                row[column] = value
    return rows


def group_regions_by_page(rows: pa.Table, pages: Sequence[Page], classes: Sequence[str]) -> list[Regions]:
    """Return one `Regions` for each of `pages`, with labels that index `classes`."""
    class_indices = {name: label for label, name in enumerate(classes)}
    regions = replace(
        Regions.from_arrays(
            np.stack([rows[name].to_numpy() for name in BOX_COLUMN_NAMES], axis=1),
            [class_indices[name] for name in rows["label"].to_pylist()],
            rows["score"].to_numpy(),
            rows["polygon"].to_pylist(),
        ),
        ids=rows["region_id"].to_numpy(),
    )
    if "embedding" in rows.column_names and len(rows):
        embeddings = rows["embedding"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
        regions = replace(regions, variances=rows["variance"].to_numpy(), embeddings=embeddings)
    return [regions[indices] for indices in group_indices_by_page(rows, pages)]


def group_indices_by_page(rows: pa.Table, pages: Sequence[Page]) -> list[np.ndarray]:
    """Return, for each of `pages`, the (row_count,) int64 indices of its `rows`."""
    indices = defaultdict(list)
    for index, page_id in enumerate(rows["page_id"].to_pylist()):
        indices[page_id].append(index)
    return [np.array(indices[page.page_id], dtype=np.int64) for page in pages]


def lines_to_rows(page: Page, lines: Sequence[TextLine]) -> list[Row]:
    """Convert `lines`, in the table frame and in reading order, to rows of `ocr_lines`."""
    return [
        {
            "page_id": page.page_id,
            "line": index,
            **{name: getattr(line, name) for name in _LINE_COLUMNS},
            **dict(zip(BOX_COLUMN_NAMES, line.box, strict=True)),
            "words": [(word.text, *word.box, word.confidence) for word in line.words],
        }
        for index, line in enumerate(lines)
    ]


def group_lines_by_page(rows: pa.Table) -> dict[str, list[TextLine]]:
    """Convert rows of `ocr_lines` to lines, by page id."""
    lines = defaultdict(list)
    for row in rows.to_pylist():
        words = tuple(Word(word["text"], get_row_box(word), word["confidence"]) for word in row["words"])
        attributes = {name: row[name] for name in _LINE_COLUMNS}
        lines[row["page_id"]].append(TextLine(box=get_row_box(row), words=words, **attributes))
    return lines


def components_to_row(page: Page, components: ConnectedComponents) -> Row:
    """Convert `components`, in the working frame, to a row of `ink`."""
    return {
        "page_id": page.page_id,
        "boxes": components.boxes.astype(np.int16).ravel(),
        "pixels": components.pixel_counts.astype(np.int32),
        "slants": components.get_slants(),
    }


def group_components_by_page(rows: pa.Table) -> dict[str, ConnectedComponents]:
    """Convert rows of `ink` to components, by page id. An older workspace has no column `slants`."""
    slant_lists = rows["slants"] if "slants" in rows.column_names else [None] * len(rows)
    return {
        page_id: ConnectedComponents(
            to_box_array(boxes.values.to_numpy()),
            pixel_counts.values.to_numpy().astype(np.float64),
            None if slants is None else slants.values.to_numpy(),
        )
        for page_id, boxes, pixel_counts, slants in zip(
            rows["page_id"].to_pylist(), rows["boxes"], rows["pixels"], slant_lists, strict=True
        )
    }


def get_row_box(row: Row) -> tuple[float, float, float, float]:
    """Return the (x0, y0, x1, y1) of a region, line or word row."""
    return row["x0"], row["y0"], row["x1"], row["y1"]


def find_rows_centred_inside(rows: Sequence[Row], regions: Sequence[Row]) -> list[list[int]]:
    """Return, for each region, the indices of the rows whose box centre lies in its box."""
    centres = compute_box_centers(to_box_array([get_row_box(row) for row in rows]))
    boxes = to_box_array([get_row_box(region) for region in regions])[:, None]
    is_inside = ((centres >= boxes[..., :2]) & (centres <= boxes[..., 2:])).all(axis=2)
    return [np.flatnonzero(mask).tolist() for mask in is_inside]
