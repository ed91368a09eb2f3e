import numpy as np
import pytest

from docengine.geometry.boxes import compute_box_areas
from docengine.geometry.regions import Regions
from docengine.report.agreement import compute_confusion_matrix
from docengine.report.charts import Axis
from docengine.report.label_issues import find_label_issues
from docengine.structures.content import ConnectedComponents

TOP, BOTTOM, BOTH, BLANK = [0, 0, 100, 40], [0, 60, 100, 100], [0, 0, 100, 100], [200, 0, 300, 40]


def test_confusion_matrix_matches_each_region_once_and_prefers_the_same_class():
    ground_truth = Regions.from_arrays([TOP, BOTTOM, BLANK], [0, 0, 1])
    predictions = Regions.from_arrays([TOP, [0, 0, 90, 40], BOTTOM], [1, 0, 1])
    matrix = compute_confusion_matrix([ground_truth], [predictions], ["a", "b", "unused"])
    assert matrix.classes == ["a", "b"]
    assert matrix.counts == [[1, 1, 0], [0, 0, 1], [0, 1, 0]]
    assert matrix.errors == [(1, "a", "b"), (1, "b", None), (1, None, "b")]


@pytest.mark.parametrize(
    ("label_boxes", "predicted_boxes", "expected_kinds"),
    [
        ([TOP, BOTTOM], [TOP, BOTTOM], []),
        ([TOP, BOTTOM], [], []),
        ([TOP, BOTTOM], [BOTH], []),
        ([BOTH], [TOP, BOTTOM], []),
        ([TOP, TOP], [TOP], ["duplicate"]),
        ([TOP, BLANK], [TOP], ["empty box"]),
        ([[0, 15, 100, 75]], [TOP], ["misaligned box"]),
        ([], [TOP, [0, 0, 95, 40]], ["missing"]),
    ],
)
def test_only_clear_label_errors_are_reported_and_each_once(label_boxes, predicted_boxes, expected_kinds):
    component_boxes = np.array([TOP, BOTTOM, [210, 10, 212, 12]], dtype=float)
    ground_truth, regions = (
        Regions.from_arrays(boxes, [0] * len(boxes)) for boxes in (label_boxes, predicted_boxes)
    )
    issues = find_label_issues(
        ground_truth, regions, ConnectedComponents(component_boxes, compute_box_areas(component_boxes) / 4)
    )
    assert [issue.kind for issue in issues] == expected_kinds


def test_axis_covers_any_maximum_with_three_to_six_ticks():
    for maximum in [0, 1, 5, 50, *10 ** np.random.default_rng(0).uniform(-4, 8, 200)]:
        ticks = Axis.from_maximum("", maximum).ticks
        assert ticks[0] == 0 and ticks[-1] >= maximum and 3 <= len(ticks) <= 6
