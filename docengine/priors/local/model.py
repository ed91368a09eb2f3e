"""The local prior: classifiers for nodes, for edges, and for the groups that clustering proposes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from docengine.errors import UserError
from docengine.files import write_text
from docengine.geometry.boxes import compute_iou
from docengine.geometry.limits import select_top_candidates
from docengine.geometry.regions import Regions
from docengine.priors.local.classifier import EnsembleClassifier, WeightedExamples
from docengine.priors.local.graph import PageGraph
from docengine.priors.local.group_features import compute_group_features
from docengine.priors.local.grouping import cluster_nodes, compute_group_boxes
from docengine.priors.local.line_splitter import LineSplitter
from docengine.priors.local.training_page import TrainingPage, find_outer_classes
from docengine.priors.local.version import LOCAL_PRIOR_FORMAT_VERSION
from docengine.priors.local.word_features import WordEncoder, count_token_classes

MIN_SCORE = 0.001
_MODEL_FILE = "local-prior.json"


@dataclass(frozen=True)
class LocalPrior:
    """A region detector that works on a `PageGraph`, without the page image."""

    node_classifier: EnsembleClassifier
    """Its last class is the background, as is that of `group_classifier`."""
    edge_classifier: EnsembleClassifier
    group_classifier: EnsembleClassifier
    uses_text_box: list[bool]
    """Per class: whether its boxes exclude the rules and frames around the text."""
    training_region_counts: list[int]
    """Per class: the number of regions in the training pages."""
    word_encoder: WordEncoder | None = None
    """None in a model of format 1."""
    line_splitter: LineSplitter | None = None
    """None if the labels keep lines whole. It applies to all layers."""
    outer_layer: "LocalPrior | None" = None
    """The prior of the classes whose regions contain, or coincide with, those of this layer."""

    @classmethod
    def train(cls, pages: Sequence[TrainingPage], class_count: int) -> "LocalPrior":
        """Train the line splitter and the layers on `pages`. Training is deterministic."""
        pages = [page for page in pages if len(page.graph)]
        splitter = LineSplitter.fit(
            [page.build_gap_examples() for page in pages], sum(len(page.regions) for page in pages)
        )
        pages = [replace(page, graph=page.graph.split_lines(splitter)) for page in pages]
        return replace(cls._train_layers(pages, class_count), line_splitter=splitter)

    @classmethod
    def _train_layers(cls, pages: Sequence[TrainingPage], class_count: int) -> "LocalPrior":
        is_outer = find_outer_classes(pages, class_count)
        if not is_outer.any():
            return cls._train_layer(pages, class_count)
        return replace(
            cls._train_layer([page.select_classes(~is_outer) for page in pages], class_count),
            outer_layer=cls._train_layers([page.select_classes(is_outer) for page in pages], class_count),
        )

    @classmethod
    def _train_layer(cls, pages: Sequence[TrainingPage], class_count: int) -> "LocalPrior":
        edge_examples = [page.build_edge_examples() for page in pages]
        edge_sample = WeightedExamples.concatenate_and_sample(edge_examples, 15_000)
        edge_classifier = EnsembleClassifier.fit(edge_sample, 2, round_count=450)
        rng = np.random.default_rng(0)
        word_encoder, node_examples = _build_node_examples(pages, class_count)
        group_examples = [
            page.build_group_examples(_sample_noisy_groups(page.graph, edge_classifier, rng), class_count)
            for page in pages
        ]
        node_sample = WeightedExamples.concatenate_and_sample(node_examples, 6000).balance_classes()
        group_sample = WeightedExamples.concatenate_and_sample(group_examples, 5000).balance_classes()
        gains = sum((page.compute_text_box_gains(class_count) for page in pages), np.zeros(class_count))
        labels = np.array([label for page in pages for label in page.regions.labels], np.int64)
        return cls(
            EnsembleClassifier.fit(node_sample, class_count + 1, round_count=100),
            edge_classifier,
            EnsembleClassifier.fit(group_sample, class_count + 1, round_count=100),
            np.greater(gains, 0).tolist(),
            np.bincount(labels, minlength=class_count).tolist(),
            word_encoder,
        )

    def predict(self, graph: PageGraph) -> Regions:
        """Return candidate regions in the working frame, by descending score. Candidates may overlap."""
        graph = graph.split_lines(self.line_splitter)
        regions = self._predict_layer(graph)
        if self.outer_layer is None:
            return regions
        regions = regions.concatenate(self.outer_layer.predict(graph))
        return regions[_select_top_indices(regions.scores)]

    def _predict_layer(self, graph: PageGraph) -> Regions:
        if not len(graph):
            return Regions.empty()
        node_features = graph.node_features
        if self.word_encoder:
            node_features = np.hstack([node_features, self.word_encoder.encode(graph.tokens)])
        class_probabilities = self.node_classifier.predict_probabilities(node_features)[:, :-1]
        # Nodes with dissimilar class distributions are unlikely to be in the same region.
        class_similarity = np.sqrt(class_probabilities[graph.edges].prod(axis=1)).sum(axis=1).clip(min=1e-3)
        edge_logits = _compute_edge_logits(graph, self.edge_classifier) + np.log(class_similarity / 0.4)
        members, stability = cluster_nodes(graph, scipy.special.expit(edge_logits), min_stability=0.005)
        scores = graph.compute_member_weights(members) @ class_probabilities * stability[:, None]
        top_indices = _select_top_indices(scores.max(axis=1, initial=0), 2)
        if not len(top_indices):
            return Regions.empty()
        members, scores = members[top_indices], scores[top_indices]
        group_features = compute_group_features(graph, members)
        scores *= np.sqrt(self.group_classifier.predict_probabilities(group_features)[:, :-1] + 1e-3)
        rows, labels = np.unravel_index(_select_top_indices(scores.ravel(), 3), scores.shape)
        boxes = compute_group_boxes(graph, members[rows], np.array(self.uses_text_box)[labels])
        return _merge_duplicates(Regions.from_arrays(boxes, labels, scores[rows, labels]))

    def compute_uncertainty(self, graph: PageGraph) -> float:
        """Return an acquisition score for querying the LLM about this page. Only its rank is meaningful.

        Pages of one document are largely redundant, so callers should alternate between documents.
        """
        graph = graph.split_lines(self.line_splitter)
        predictions = self._predict_layer(graph)
        score_variances = np.bincount(
            predictions.labels,
            predictions.scores * (1 - predictions.scores),
            len(self.training_region_counts),
        )
        # The square root favours some uncertainty in several rare classes over much in one common class.
        uncertainty = float(np.sqrt(score_variances / np.add(self.training_region_counts, 1)).sum())
        return uncertainty + (self.outer_layer.compute_uncertainty(graph) if self.outer_layer else 0)

    def save(self, model_directory: Path) -> None:
        """Write the model to `model_directory`."""
        data = {"format": LOCAL_PRIOR_FORMAT_VERSION} | self._to_json()
        write_text(model_directory / _MODEL_FILE, json.dumps(data))

    @classmethod
    def load(cls, model_directory: Path) -> "LocalPrior":
        """Read the model in `model_directory`. Raise `UserError` if it is unreadable or incompatible."""
        path = model_directory / _MODEL_FILE
        try:
            data = json.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read the local prior {path}: {error}. Retrain it.") from error
        if data.get("format") not in range(1, LOCAL_PRIOR_FORMAT_VERSION + 1):
            raise UserError(
                f"The local prior {path} has format version {data.get('format')}, but this version of "
                f"docengine reads 1 to {LOCAL_PRIOR_FORMAT_VERSION}. Upgrade docengine, or retrain it."
            )
        return cls._from_json(data)

    def _to_json(self) -> dict[str, Any]:
        """Return the parameters. The keys are part of the file format."""
        return {
            "hugs_text": self.uses_text_box,
            "taught": self.training_region_counts,
            "nodes": self.node_classifier.to_json(),
            "links": self.edge_classifier.to_json(),
            "groups": self.group_classifier.to_json(),
            "words": self.word_encoder and self.word_encoder.model_dump(),
            "line_splitter": self.line_splitter and self.line_splitter.model_dump(),
            "outer_layer": self.outer_layer and self.outer_layer._to_json(),
        }

    @classmethod
    def _from_json(cls, data: dict[str, Any]) -> "LocalPrior":
        nodes, edges, groups = (
            EnsembleClassifier.from_json(data[key]) for key in ("nodes", "links", "groups")
        )
        word_encoder = WordEncoder.model_validate(data["words"]) if data.get("words") else None
        splitter = LineSplitter.model_validate(data["line_splitter"]) if data.get("line_splitter") else None
        outer_layer = cls._from_json(data["outer_layer"]) if data.get("outer_layer") else None
        return cls(
            nodes, edges, groups, data["hugs_text"], data["taught"], word_encoder, splitter, outer_layer
        )


def predict_ensemble(priors: Sequence[LocalPrior], graph: PageGraph) -> Regions:
    """Return the averaged and merged predictions of `priors`, in the working frame."""
    predictions = reduce(Regions.concatenate, (prior.predict(graph) for prior in priors))
    return _merge_duplicates(replace(predictions, scores=predictions.scores / len(priors)))


def _build_node_examples(
    pages: Sequence[TrainingPage], class_count: int
) -> tuple[WordEncoder, list[WeightedExamples]]:
    """Fit the word encoder, and return it with each page's node examples, which include its features."""
    examples = [page.build_node_examples(class_count) for page in pages]
    page_counts = [
        count_token_classes(page.graph.tokens, part.targets, class_count + 1)
        for page, part in zip(pages, examples, strict=True)
    ]
    encoder = WordEncoder.fit(page_counts, class_count + 1)
    return encoder, [
        replace(part, features=np.hstack([part.features, encoder.encode(page.graph.tokens, counts)]))
        for page, part, counts in zip(pages, examples, page_counts, strict=True)
    ]


def _compute_edge_logits(graph: PageGraph, edge_classifier: EnsembleClassifier) -> np.ndarray:
    """Return the logit of each edge in `graph.edges`."""
    probabilities = edge_classifier.predict_probabilities(graph.edge_features)[:, 1]
    return scipy.special.logit(probabilities.clip(1e-4, 1 - 1e-4))


def _sample_noisy_groups(
    graph: PageGraph, edge_classifier: EnsembleClassifier, rng: np.random.Generator
) -> np.ndarray:
    """Return a (G, N) mask of groups clustered from perturbed edge logits.

    `edge_classifier` makes too few errors on its own training pages. The noise simulates an unseen page.
    """
    logits = 0.6 * _compute_edge_logits(graph, edge_classifier) + rng.standard_normal(len(graph.edges))
    return cluster_nodes(graph, scipy.special.expit(logits), 0.1)[0]


def _select_top_indices(scores: np.ndarray, candidates_per_region: int = 1) -> np.ndarray:
    """Return the result of `select_top_candidates`, without negligible `scores`."""
    order = select_top_candidates(scores, candidates_per_region)
    return order[scores[order] > MIN_SCORE / 4]


def _merge_duplicates(candidates: Regions) -> Regions:
    """Merge near-duplicate `candidates` of one class, which differ by a stray node, and sum their scores."""
    iou = compute_iou(candidates.boxes, candidates.boxes) * (candidates.labels[:, None] == candidates.labels)
    # The fraction of AP's IoU thresholds at which the two boxes match.
    match_fractions = ((iou - 0.5) / 0.45).clip(0, 1)
    is_remaining, scores = np.ones(len(candidates), bool), np.zeros(len(candidates))
    gains = match_fractions @ candidates.scores
    for _ in range(len(candidates)):
        best_index = (gains * is_remaining).argmax()
        if not is_remaining[best_index] or gains[best_index] < MIN_SCORE:
            break
        scores[best_index] = min(gains[best_index], 1)
        is_merged = is_remaining & (iou[best_index] >= 0.75)
        gains -= candidates.scores[is_merged] @ match_fractions[is_merged]
        is_remaining &= ~is_merged
    return replace(candidates, scores=scores)[_select_top_indices(scores)]
