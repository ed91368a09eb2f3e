"""Agglomerative clustering of a page's nodes by edge probability."""

import heapq
from itertools import chain

import numpy as np

from docengine.geometry.boxes import compute_enclosing_boxes
from docengine.priors.local.graph import PageGraph

MIN_MERGE_PROBABILITY = 0.03
"""Clustering stops at this mean edge probability: weaker merges are not useful candidates."""


def cluster_nodes(
    graph: PageGraph, probabilities: np.ndarray, min_stability: float
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the nodes by weighted average linkage, which is robust to a single misclassified edge.

    `probabilities` is (E,). A group's stability is the length of the interval of thresholds at which it is a
    cluster. Return the (G, N) membership mask and the (G,) stabilities of the groups above `min_stability`.
    Groups are nested.
    """
    node_count, edges = len(graph), graph.edges
    weights = graph.node_weights[edges].min(axis=1)
    # Per cluster and adjacent cluster: the weighted sum of their edge probabilities, and the total weight.
    adjacency: list[dict[int, tuple[float, float]]] = [{} for _ in range(node_count)]
    for (a, b), probability, weight in zip(
        edges.tolist(), probabilities.tolist(), weights.tolist(), strict=True
    ):
        adjacency[a][b] = adjacency[b][a] = (probability * weight, weight)
    queue = [
        (-total / weight, a, b)
        for a in range(node_count)
        for b, (total, weight) in adjacency[a].items()
        if a < b
    ]
    heapq.heapify(queue)
    # A merged cluster reuses the slot of the part with more neighbours, so only the other's edges change.
    group_by_slot, members = list(range(node_count)), [[node] for node in range(node_count)]
    formation_thresholds, merge_thresholds = [1.0] * node_count, [0.0] * node_count
    while queue and -queue[0][0] > MIN_MERGE_PROBABILITY:
        negative_mean, a, b = heapq.heappop(queue)
        total, weight = adjacency[a].get(b, (0, 1))
        if -total / weight != negative_mean:
            continue  # stale heap entry
        if len(adjacency[a]) < len(adjacency[b]):
            a, b = b, a
        merge_thresholds[group_by_slot[a]] = merge_thresholds[group_by_slot[b]] = -negative_mean
        members.append(members[group_by_slot[a]] + members[group_by_slot[b]])
        group_by_slot[a] = len(formation_thresholds)
        formation_thresholds.append(-negative_mean)
        merge_thresholds.append(0.0)
        del adjacency[a][b], adjacency[b][a]
        for other, (total, weight) in adjacency[b].items():
            del adjacency[other][b]
            if existing := adjacency[a].get(other):
                total, weight = total + existing[0], weight + existing[1]
            adjacency[a][other] = adjacency[other][a] = (total, weight)
            heapq.heappush(queue, (-total / weight, a, other))
        adjacency[b].clear()
    stability = np.subtract(formation_thresholds, merge_thresholds)
    stable_groups = np.flatnonzero(stability > min_stability)
    groups = [members[group] for group in stable_groups.tolist()]
    membership = np.zeros((len(stable_groups), node_count), bool)
    membership[
        np.arange(len(stable_groups)).repeat(np.fromiter(map(len, groups), int)),
        np.fromiter(chain(*groups), int),
    ] = True
    return membership, stability[stable_groups]


def compute_group_boxes(
    graph: PageGraph, members: np.ndarray, text_only: np.ndarray | bool = False
) -> np.ndarray:
    """Return the (G, 4) enclosing boxes, in the working frame, for the (G, N) membership mask `members`.

    Where `text_only`, a scalar or (G,), is true and the group has text, the box encloses only its text nodes.
    """
    text_members = members & (graph.layout.node_features["has_text"] > 0)
    rows, nodes = np.nonzero(np.where((text_only & text_members.any(axis=1))[:, None], text_members, members))
    return compute_enclosing_boxes(graph.layout.boxes[nodes], rows, len(members))
