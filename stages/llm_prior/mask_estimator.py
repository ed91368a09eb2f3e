"""The `outlines` step of `llm-prior`: fits the mask estimator that gives the priors' boxes their polygons."""

from collections.abc import Iterable, Iterator
from itertools import batched

from docengine.files import load_cached
from docengine.geometry.polygons import clip_polygons_to_boxes, get_polygons_or_boxes
from docengine.geometry.regions import Regions
from docengine.masks.estimator import CellSamples, MaskEstimator
from docengine.structures.content import PageContent
from docengine.structures.page import Page
from stages.runtime.context import StepContext
from stages.runtime.definitions import Step

_MODEL_DIRECTORY = "models/outlines"
_BATCH_SIZE = 500


def fit_mask_estimator(context: StepContext) -> None:
    """Fit a `MaskEstimator` on the labelled pages, and save it."""
    pages = context.read_labelled_pages()
    labels = context.read_working_regions("labels", pages)
    samples = [
        CellSamples.from_labels(content, labels[page], {})
        for page, content in context.read_contents(pages).items()
    ]
    MaskEstimator.fit(samples, [], len(context.classes)).save(context.output_directory)


def map_regions_to_page(context: StepContext, page: Page, content: PageContent, regions: Regions) -> Regions:
    """Map `regions` from the working frame to the table frame, adding polygons if the labels have them."""
    if context.index.has_polygons:
        estimator = load_cached(MaskEstimator.load, context.workspace.get_output_path(_MODEL_DIRECTORY))
        regions = estimator.predict_polygons(content, regions)
    return clip_polygons_to_boxes(regions.apply_transform(page.get_frame().to_page))


def add_polygons_to_responses(
    context: StepContext, responses: Iterable[tuple[Page, Regions | None]]
) -> Iterator[tuple[Page, Regions | None]]:
    """Yield `responses` (table frame) with polygons if the labels have them. Existing polygons are kept."""
    for batch in map(dict, batched(responses, _BATCH_SIZE)):
        box_only = {page: regions for page, regions in batch.items() if regions and regions.polygons is None}
        pages = list(box_only) if context.index.has_polygons else []
        for page, content in context.read_contents(pages).items():
            working_regions = box_only[page].apply_transform(page.get_frame().from_page)
            estimated = map_regions_to_page(context, page, content, working_regions)
            # On a skewed page, each box is derived from its polygon.
            batch[page] = (
                estimated
                if page.skew_degrees
                else box_only[page].with_polygons(get_polygons_or_boxes(estimated))
            )
        yield from batch.items()


STEP = Step(
    "outlines",
    "fitting the mask estimator",
    fit_mask_estimator,
    "labelled",
    depends_on=("ocr", "ink"),
    index_inputs=("classes", "labels"),
    output_directory=_MODEL_DIRECTORY,
    is_enabled=lambda settings, index: index.has_polygons,
)
