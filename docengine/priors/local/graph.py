"""A page as a graph of nodes and candidate edges, with their features. The graph is independent of labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from docengine.geometry.boxes import compute_box_sizes
from docengine.priors.local.context_features import (
    NodeLayout,
    compute_graphics_features,
    compute_neighbour_features,
    compute_position_features,
    find_nearest_neighbours,
    find_text_block,
)
from docengine.priors.local.edges import compute_edge_features, find_candidate_edges
from docengine.priors.local.line_splitter import LineSplitter
from docengine.priors.local.node_features import (
    build_feature_matrix,
    compute_body_text_weights,
    compute_node_features,
)
from docengine.priors.local.nodes import PageNodes, find_nodes
from docengine.priors.local.panel_features import compute_panel_features, compute_row_context_features
from docengine.priors.local.structure_features import (
    compute_column_features,
    compute_row_features,
    compute_stack_features,
    find_nodes_after_marker,
    find_stacks,
)
from docengine.priors.local.word_features import NodeTokens, tokenize_nodes
from docengine.structures.content import PageContent


@dataclass(frozen=True)
class PageGraph:
    """The N nodes and E candidate edges of a page, in the working frame."""

    nodes: PageNodes
    layout: NodeLayout
    node_features: np.ndarray
    """(N, F) float32."""
    edges: np.ndarray
    """(E, 2) nodes that may belong to one region. The first is above, left of or around the second."""
    edge_features: np.ndarray
    """(E, F) float32."""
    tokens: NodeTokens = ()

    def __len__(self) -> int:
        return len(self.layout.boxes)

    @cached_property
    def node_weights(self) -> np.ndarray:
        """(N,) weight of each node in a group: width plus height. By area, frames would outweigh text."""
        return compute_box_sizes(self.layout.boxes).sum(axis=1)

    def split_lines(self, splitter: LineSplitter | None) -> "PageGraph":
        """Return the graph of the nodes as `splitter` splits them, or this graph if it is None."""
        nodes = splitter.split_nodes(self.nodes) if splitter else self.nodes
        if len(nodes.boxes) == len(self):
            return self
        return _connect_nodes(nodes, self.layout.width, self.layout.height)

    def compute_member_weights(self, members: np.ndarray) -> np.ndarray:
        """Return (G, N) weights whose rows sum to 1, for the (G, N) membership mask `members`."""
        weights = members * self.node_weights
        return weights / weights.sum(axis=1, keepdims=True)


def build_graph(content: PageContent) -> PageGraph:
    """Build the graph of `content`."""
    return _connect_nodes(find_nodes(content), content.width, content.height)


def _connect_nodes(nodes: PageNodes, width: int, height: int) -> PageGraph:
    """Compute the edges and features. Saved models refer to features by index, so append new ones."""
    boxes = nodes.boxes
    if not len(boxes):
        layout = NodeLayout(width, height, nodes.character_height, boxes, {}, np.zeros(4))
        return PageGraph(nodes, layout, np.zeros((0, 0)), np.zeros((0, 2), np.int64), np.zeros((0, 0)))
    node_features = compute_node_features(nodes)
    node_features["starts_marker"] = np.maximum(
        node_features["starts_marker"], find_nodes_after_marker(boxes, node_features)
    )
    text_block = find_text_block(boxes, compute_body_text_weights(nodes, node_features))
    layout = NodeLayout(width, height, nodes.character_height, boxes, node_features, text_block)
    neighbours = find_nearest_neighbours(boxes, boxes, layout.is_significant)
    columns = (
        node_features | compute_position_features(boxes, layout) | compute_graphics_features(boxes, layout)
    )
    columns |= compute_neighbour_features(boxes, node_features["size"], neighbours, layout)
    columns |= compute_row_features(layout, neighbours, columns)
    columns |= compute_column_features(layout, columns)
    stacks = find_stacks(neighbours, columns)
    columns |= compute_stack_features(layout, stacks, columns)
    edges = find_candidate_edges(layout, neighbours, stacks, columns)
    edge_columns = compute_edge_features(edges, nodes, layout, neighbours, columns)
    panel_columns, panels = compute_panel_features(layout, columns)
    columns |= panel_columns | compute_row_context_features(layout, columns)
    edge_columns |= {name: values[edges].min(axis=1) for name, values in panel_columns.items()}
    edge_columns["same_panel"] = panels[edges[:, 0]] == panels[edges[:, 1]]
    tokens = tokenize_nodes(nodes.words, neighbours["left"])
    return PageGraph(
        nodes, layout, build_feature_matrix(columns), edges, build_feature_matrix(edge_columns), tokens
    )
