"""Score a computed reading order against the order in the labels."""

import numpy as np

from docengine.structures.document import PageDocument

READING_ORDER_METRIC = "reading_order"


def count_correct_pairs(document: PageDocument, expected_orders: np.ndarray) -> tuple[int, int]:
    """Return how many consecutive pairs of the labels are consecutive in `document`, and the pair count.

    `expected_orders` is the (N,) `Regions.orders` of the regions that `document` was built from. Regions
    without an order are ignored, and regions with equal orders may follow each other in any sequence.
    """
    orders = expected_orders[[block.index for block in document.blocks if block.index is not None]]
    steps = np.diff(np.unique(orders[orders >= 0], return_inverse=True)[1])
    return int(np.count_nonzero((steps == 0) | (steps == 1))), len(steps)
