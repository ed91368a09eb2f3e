"""The `score` operation: the metrics of any tool's predictions, without a workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from docengine.errors import UserError
from docengine.evaluation import summary
from docengine.evaluation.metrics import Metric
from docengine.formats.label_file import NORMALIZED_SIZE, LabelFile, LabelledPage
from docengine.formats.prediction_files import pair_pages, read_label_file, read_predictions
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform

PREDICTIONS_SOURCE = "predictions"
_MAX_ASPECT_RATIO_ERROR = 0.02
_DEFAULT_PAGE_SIZE = (1000.0, 1000.0)
"""The frame in which masks are rasterised if both files have only normalised coordinates."""
_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class ScoreResult:
    """The metrics of a predictions file, and the warnings about what its comparison lacks."""

    metrics: list[Metric]
    warnings: list[str]


def score_files(
    ground_truth_path: Path, predictions_path: Path, class_map: Mapping[str, str], min_score: float
) -> ScoreResult:
    """Score every ground-truth page. `class_map` renames the classes of both files, and "" drops one.

    AP uses all predictions. Precision, recall and F1 use the accepted ones that reach `min_score`.
    """
    label_file = read_label_file(ground_truth_path).rename_classes(class_map)
    candidates, accepted = (
        file.rename_classes(class_map) for file in read_predictions(predictions_path, ground_truth_path)
    )
    pages = [page for page in label_file.pages if page.review != "ambiguous"]
    if not any(len(page.regions) for page in pages):
        raise UserError(f"{ground_truth_path} has no region. Pass the labels first, then the predictions.")
    pairs = pair_pages(pages, candidates)
    if not pairs:
        raise UserError(
            f"No page of {predictions_path} ({_join_names([page.name for page in candidates.pages])}) is in "
            f"{ground_truth_path} ({_join_names([page.name for page in pages])}). Use the same page names."
        )
    classes = list(label_file.classes | candidates.classes)
    ground_truth: list[Regions] = []
    all_regions: list[Regions] = []
    layouts: list[Regions] = []
    for index, page in enumerate(pages):
        size = _select_frame_size(page, candidates.pages[pairs[index]] if index in pairs else page)
        ground_truth.append(_convert_regions(label_file, page, size, classes))
        for file, results in ((candidates, all_regions), (accepted, layouts)):
            is_paired = index in pairs
            results.append(
                _convert_regions(file, file.pages[pairs[index]], size, classes)
                if is_paired
                else Regions.empty()
            )
    layouts = [regions[regions.scores >= min_score] for regions in layouts]
    metrics = [
        *summary.count_ground_truth(ground_truth, classes),
        *summary.compute_layout_metrics(PREDICTIONS_SOURCE, ground_truth, layouts, classes),
        *summary.compute_ap_metrics(PREDICTIONS_SOURCE, ground_truth, all_regions, classes),
    ]
    missing_pages = [page.name for index, page in enumerate(pages) if index not in pairs]
    warnings = _list_warnings(label_file, candidates, missing_pages, len(candidates.pages) - len(pairs))
    return ScoreResult([metric._replace(split="test") for metric in metrics], warnings)


def _select_frame_size(expected: LabelledPage, predicted: LabelledPage) -> tuple[float, float] | None:
    """Return the size of the frame in which to compare the pages, or None to compare them unscaled."""
    sizes = [page.size for page in (expected, predicted) if page.size and page.size != NORMALIZED_SIZE]
    if len(sizes) == 2:
        (width, height), (other_width, other_height) = sizes
        if abs(width * other_height / (height * other_width) - 1) > _MAX_ASPECT_RATIO_ERROR:
            raise UserError(
                f"{expected.name} is {width:g} x {height:g} in the ground truth, but {other_width:g} x "
                f"{other_height:g} in the predictions, a different aspect ratio. Predict on the same images."
            )
    if sizes:
        return sizes[0]
    if expected.size != predicted.size:
        raise UserError(
            f"{expected.name} has normalised coordinates in one file, and no width and height in the other. "
            "Add the page's size to that file."
        )
    return expected.size and _DEFAULT_PAGE_SIZE


def _convert_regions(
    file: LabelFile, page: LabelledPage, size: tuple[float, float] | None, classes: Sequence[str]
) -> Regions:
    """Return the regions of `page` in a frame of `size`, with labels that index `classes`."""
    regions = replace(page.regions, labels=file.map_class_indices(classes)[page.regions.labels])
    if size is None or page.size is None:
        return regions
    return regions.apply_transform(Transform.from_scale(size[0] / page.size[0], size[1] / page.size[1]))


def _list_warnings(
    ground_truth: LabelFile, predictions: LabelFile, missing_pages: Sequence[str], extra_page_count: int
) -> list[str]:
    warnings = []
    if missing_pages:
        warnings.append(
            f"{len(missing_pages)} ground-truth pages are not in the predictions, so their regions count as "
            f"missed: {_join_names(missing_pages)}."
        )
    if extra_page_count:
        warnings.append(f"{extra_page_count} predicted pages have no ground truth, and are not scored.")
    if unknown_classes := [name for name in predictions.classes if name not in ground_truth.classes]:
        warnings.append(
            "The ground truth lacks these classes, so their regions count as false positives: "
            f"{', '.join(unknown_classes)}. Rename one with --map OLD=NEW, or drop it with --map OLD=."
        )
    if any(len(page.regions) > MAX_REGIONS_PER_PAGE for page in predictions.pages):
        warnings.append(f"AP counts only the top {MAX_REGIONS_PER_PAGE} predictions of a class on a page.")
    return warnings


def _join_names(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MAX_LISTED_NAMES], *["…"] * (len(names) > _MAX_LISTED_NAMES)])
