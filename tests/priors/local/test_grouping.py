from dataclasses import replace

import numpy as np
import pytest

from docengine.geometry.boxes import compute_box_areas, to_box_array
from docengine.priors.local.graph import build_graph
from docengine.priors.local.grouping import cluster_nodes
from docengine.structures.content import ConnectedComponents, PageContent


def compute_stabilities(node_count, edge_probabilities):
    boxes = to_box_array([(0, 50 * row, 20, 50 * row + 12) for row in range(node_count)])
    graph = build_graph(PageContent(900, 1280, [], ConnectedComponents(boxes, compute_box_areas(boxes))))
    members, stability = cluster_nodes(
        replace(graph, edges=np.array(list(edge_probabilities))),
        np.array(list(edge_probabilities.values())),
        0,
    )
    return {tuple(np.flatnonzero(row).tolist()): value for row, value in zip(members, stability, strict=True)}


def test_stability_is_the_threshold_range_in_which_the_group_is_a_cluster():
    groups = compute_stabilities(3, {(0, 1): 0.9, (1, 2): 0.3})
    assert groups == pytest.approx({(0,): 0.1, (1,): 0.1, (2,): 0.7, (0, 1): 0.6, (0, 1, 2): 0.3})


def test_clusters_merge_at_their_mean_edge_probability():
    groups = compute_stabilities(4, {(0, 1): 0.9, (2, 3): 0.9, (1, 2): 0.8, (0, 2): 0.05, (1, 3): 0.05})
    assert groups[0, 1, 2, 3] == pytest.approx(0.3)
