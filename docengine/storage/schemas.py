"""Each table's schema, declared once for the writers, the SQL views and the reference documentation."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from docengine.structures.region_source import FUSION_SOURCE_NAMES

ColumnDefinition = tuple[str, pa.DataType, str]
"""A column's name, type and description."""
STRING, FLOAT, INTEGER, BOOLEAN = pa.string(), pa.float64(), pa.int64(), pa.bool_()


@dataclass(frozen=True)
class TableDefinition:
    """A table's name and columns."""

    name: str
    row_description: str
    """A noun phrase that completes "One row is ..."."""
    columns: list[ColumnDefinition]
    is_log: bool = False
    """Whether the table is excluded from output digests, so that a change in it makes no task stale."""

    @cached_property
    def schema(self) -> pa.Schema:
        """The Arrow schema."""
        return pa.schema([(name, data_type) for name, data_type, _ in self.columns])


_PAGE_ID: ColumnDefinition = ("page_id", STRING, "the page's id in `pages`")
BOX_COLUMN_NAMES = ("x0", "y0", "x1", "y1")
_BOX_COLUMNS: list[ColumnDefinition] = [
    (name, FLOAT, f"{side} edge")
    for name, side in zip(BOX_COLUMN_NAMES, ("left", "top", "right", "bottom"), strict=True)
]
REGION_COLUMNS: list[ColumnDefinition] = [
    ("region_id", STRING, "unique across tables, except that a pseudo-label has its fused region's id"),
    _PAGE_ID,
    ("label", STRING, "the class name"),
    ("score", FLOAT, "from 0 to 1"),
    *_BOX_COLUMNS,
    ("polygon", pa.list_(pa.list_(FLOAT)), "null, or rings of x, y as in COCO"),
]

PAGES = TableDefinition(
    "pages",
    "a page",
    [
        ("page_id", STRING, "derived from the file's content and the page number"),
        (
            "name",
            STRING,
            "path relative to the directory given to `--pages`, with `#page=N` in a PDF or multi-page TIFF",
        ),
        ("document", STRING, "the file; for a single image, its subdirectory if it has one"),
        ("split", STRING, "`labelled`, `unlabelled` or `test`"),
        ("has_labels", BOOLEAN, "whether a label file lists it"),
        ("width", INTEGER, "in pixels, as a viewer shows the page"),
        ("height", INTEGER, "in pixels"),
        ("path", STRING, "the file's absolute path"),
        ("page_index", INTEGER, "index in the file, from 0"),
        ("is_pdf", BOOLEAN, "whether the file is a PDF"),
        ("shard", INTEGER, "the group of pages that one task processes"),
    ],
)
PAGE_ANGLES = TableDefinition(
    "page_angles",
    "a rotated or skewed page, which every stage loads upright",
    [
        _PAGE_ID,
        ("turn", INTEGER, "rotation in degrees clockwise: 0, 90, 180 or 270"),
        ("skew", FLOAT, "additional rotation in degrees clockwise"),
    ],
)
PAGE_SCALES = TableDefinition(
    "page_scales",
    "a page with small characters for its size, such as a long receipt, which every stage loads enlarged",
    [_PAGE_ID, ("magnification", FLOAT, "the factor, above 1")],
)
REJECTS = TableDefinition(
    "rejects",
    "a skipped file, page or label",
    [
        ("stage", STRING, "the stage that skipped it"),
        ("name", STRING, "the file or page name"),
        ("reason", STRING, "why it was skipped"),
        ("page_id", STRING, "set if a whole page was skipped"),
    ],
    is_log=True,
)
LABELS = TableDefinition(
    "labels", "a ground-truth region", [*REGION_COLUMNS, ("split", STRING, "`labelled` or `test`")]
)
LABEL_ORDERS = TableDefinition(
    "label_orders",
    "a ground-truth region whose label file gives a reading order",
    [
        ("region_id", STRING, "its id in `labels`"),
        _PAGE_ID,
        ("reading_order", INTEGER, "as in the label file"),
    ],
)
OCR_LINES = TableDefinition(
    "ocr_lines",
    "a line of text, or a separate segment of one",
    [
        _PAGE_ID,
        ("line", INTEGER, "index in reading order, from 0"),
        ("text", STRING, "its words, joined"),
        *_BOX_COLUMNS,
        ("confidence", FLOAT, "from 0 to 1"),
        (
            "words",
            pa.list_(
                pa.struct(
                    [("text", STRING), *((name, FLOAT) for name in BOX_COLUMN_NAMES), ("confidence", FLOAT)]
                )
            ),
            "each with `text`, box and `confidence`",
        ),
        ("block", INTEGER, "index of its block on the page"),
        ("engine", STRING, "`pdf` (the text layer) or `tesseract`"),
        ("font_size", FLOAT, "as a fraction of the page height"),
        ("bold", FLOAT, "fraction of bold characters; text layers only"),
        ("italic", FLOAT, "fraction of italic characters; text layers only"),
        ("font", STRING, "font name; text layers only"),
    ],
)
INK = TableDefinition(
    "ink",
    "the connected components of a binarised page",
    [
        _PAGE_ID,
        (
            "boxes",
            pa.list_(pa.int16()),
            "x0, y0, x1, y1 of each component, with the upright page scaled to a long side of 1280 "
            "(times its `page_scales.magnification`, if it has one)",
        ),
        ("pixels", pa.list_(pa.int32()), "pixel count of each component"),
        ("slants", pa.list_(pa.int8()), "1 or -1 for a straight stroke along a diagonal of its box, else 0"),
    ],
)
PAGE_DOUBTS = TableDefinition(
    "page_doubts",
    "an unlabelled page, if an LLM is configured",
    [
        _PAGE_ID,
        ("doubt", FLOAT, "uncertainty of the local prior; the LLM is queried in descending order"),
    ],
)
PRIOR_REGIONS = TableDefinition(
    "prior_regions",
    "a region predicted by the LLM or the local prior",
    [*REGION_COLUMNS, ("source", STRING, "`llm` or `local`")],
)
LLM_CALLS = TableDefinition(
    "llm_calls",
    "a request to the LLM, from any run of this workspace",
    [
        ("request_id", STRING, "digest of the model and the prompt"),
        _PAGE_ID,
        ("model", STRING, "as in `llm.model`"),
        ("prompt", STRING, "the complete prompt"),
        ("reply", STRING, "the unmodified response"),
        ("input_tokens", INTEGER, "as reported by the server"),
        ("output_tokens", INTEGER, "as reported by the server"),
        ("cost_usd", FLOAT, "in US dollars"),
        ("outcome", STRING, "`ok`, or the type of failure"),
        ("detail", STRING, "details of the failure"),
    ],
    is_log=True,
)
TEACHER_REGIONS = TableDefinition(
    "teacher_regions",
    "a detection by the teacher",
    [
        *REGION_COLUMNS,
        ("variance", FLOAT, "of the score, over augmented views of the page"),
        ("embedding", pa.list_(pa.float32()), "the detector's features inside the box"),
    ],
)
STUDENT_REGIONS = TableDefinition("student_regions", "a detection by the student", REGION_COLUMNS)
STUDENT_ROUNDS = TableDefinition(
    "student_rounds",
    "a pseudo-label candidate in one round of the student's training",
    [
        *REGION_COLUMNS,
        ("round", INTEGER, "round 0 is from the earlier stages, later rounds from the EMA teacher"),
        ("epoch", INTEGER, "the round's first epoch, of 12"),
        ("kind", STRING, "`fused`, `teacher` or `prior` (that source only), or `uncertain`"),
        ("weight", FLOAT, "1, less for a soft label, 0 if uncertain; the curriculum may defer it"),
    ],
    is_log=True,
)
FUSED_REGIONS = TableDefinition(
    "fused_regions",
    "a fused candidate, on any page",
    [
        *REGION_COLUMNS,
        ("accepted", BOOLEAN, "whether it is accepted as a training label"),
        ("reason", STRING, "why it was accepted or rejected"),
        ("method", STRING, "the fusion method that produced it"),
        ("raw_score", FLOAT, "the method's uncalibrated score"),
        (
            "probability",
            FLOAT,
            "calibrated probability of a true positive; equals `score`, except for `fixed`",
        ),
        ("threshold", FLOAT, "the minimum `probability` for acceptance in its class"),
        ("weight", FLOAT, "its weight as a training label: 1, less for a soft label, 0 if not accepted"),
        ("box_from", STRING, "how the box was computed"),
        *(
            column
            for source in FUSION_SOURCE_NAMES
            for column in (
                (f"{source}_id", STRING, f"its parent from the source `{source}`, or null"),
                (f"{source}_score", FLOAT, "that parent's score"),
                (f"{source}_weight", FLOAT, "that parent's weight in the result"),
            )
        ),
        (
            "terms",
            pa.list_(pa.struct([("name", STRING), ("value", pa.float32()), ("weight", pa.float32())])),
            "`raw_score` is the sigmoid of the sum of each `value` times its `weight`",
        ),
    ],
)
PSEUDO_LABELS = TableDefinition(
    "pseudo_labels", "an accepted fused region on an unlabelled page", FUSED_REGIONS.columns
)
REGIONS = TableDefinition(
    "regions",
    "a region of a page's layout: its labels if it has some, otherwise the complete fused layout",
    [
        ("region_id", STRING, "its id in `labels` or `fused_regions`"),
        *REGION_COLUMNS[1:],
        ("source", STRING, "`labels` or `fused`"),
        ("role", STRING, "the role of its class, such as `heading` or `furniture`"),
        ("reading_order", INTEGER, "index on the page, from 0"),
        ("text", STRING, "its lines, joined and dehyphenated, without the text of regions nested in it"),
        ("cells", pa.list_(pa.list_(STRING)), "a table's cell texts by row, or null if none were recovered"),
    ],
)
METRICS = TableDefinition(
    "metrics",
    "a metric value",
    [
        ("source", STRING, "the evaluated model or source"),
        ("metric", STRING, "the metric's name"),
        ("label", STRING, "the class, or null for all classes"),
        ("value", FLOAT, "AP ranges from 0 to 100, `regions` is a count, and the rest range from 0 to 1"),
        ("split", STRING, "`test`, or `held-out` for labelled pages that the model was not trained on"),
        ("pages", INTEGER, "number of evaluated pages"),
    ],
)
STAGE_RUNS = TableDefinition(
    "stage_runs",
    "an execution of a stage",
    [
        ("stage", STRING, "the stage's name"),
        ("outcome", STRING, "`done`, `failed` or `interrupted`"),
        ("fingerprint", STRING, "digest of all its inputs"),
        ("settings", STRING, "the settings that it depends on, as JSON"),
        ("versions", STRING, "of its steps and of the libraries, as JSON"),
        ("started", pa.timestamp("ms"), "UTC"),
        ("seconds", FLOAT, "wall-clock time"),
        ("units", INTEGER, "number of executed tasks (shards and models)"),
        ("pages", INTEGER, "number of pages in the executed shards"),
        ("rows", INTEGER, "number of rows written"),
        ("rejects", INTEGER, "number of rows written to `rejects`"),
        ("notes", pa.list_(STRING), "its log messages and warnings"),
    ],
    is_log=True,
)

TABLES = {
    table.name: table
    for table in (
        PAGES,
        PAGE_ANGLES,
        PAGE_SCALES,
        REJECTS,
        LABELS,
        LABEL_ORDERS,
        OCR_LINES,
        INK,
        PAGE_DOUBTS,
        PRIOR_REGIONS,
        LLM_CALLS,
        TEACHER_REGIONS,
        FUSED_REGIONS,
        PSEUDO_LABELS,
        REGIONS,
        STUDENT_REGIONS,
        STUDENT_ROUNDS,
        METRICS,
        STAGE_RUNS,
    )
}
