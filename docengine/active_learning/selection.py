"""Greedy batch selection: each page maximises the marginal gain over the pages selected before it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from docengine.active_learning.acquisition import AcquisitionScores
from docengine.active_learning.descriptors import LayoutDescriptor
from docengine.files import DIGEST_LENGTH, compute_digest
from docengine.structures.page import Page

_DUPLICATE_SIMILARITY = 0.8
"""The fingerprint similarity that two scans of a page usually exceed. Two pages of a book score far less."""
_KNOWN_DOCUMENT_FACTOR, _SELECTED_DOCUMENT_FACTOR = 0.6, 0.3
"""A page's gain is multiplied by these for each known and each selected page of its document."""
_VARIETY_EXPONENT = 1.5
"""Of two equally representative pages, the one with more distinct elements is more informative."""
_MAX_JITTER = 0.3
"""The seed lowers each gain by up to this fraction, which breaks near-ties."""
_EPSILON = 1e-6


@dataclass(frozen=True)
class SelectedCandidates:
    """The result of `select_candidates`."""

    indices: list[int]
    """Indices into the candidates, in order of selection."""
    cluster_sizes: list[int]
    """For each index, the number of candidates whose most similar selected or known page it is."""
    duplicate_count: int
    """The number of candidates excluded as near-duplicates."""


def hash_pages_uniformly(pages: Sequence[Page], seed: int, salt: str) -> np.ndarray:
    """Return a pseudo-random value in [0, 1) for each page, independent of the other pages."""
    digests = (compute_digest([seed, salt, page.page_id]) for page in pages)
    return np.array([int(digest, 16) / 16**DIGEST_LENGTH for digest in digests])


def build_shortlist(
    pages: Sequence[Page], acquisition: AcquisitionScores | None, count: int, seed: int
) -> list[int]:
    """Return the indices of up to `count` pages to compute descriptors for.

    At most half are the top pages by `acquisition` and the remainder are random, because the top pages
    of a large pool resemble each other.
    """
    top_indices = _rank_pages(pages, acquisition.compute_page_scores())[: count // 2] if acquisition else []
    random_indices = _rank_pages(pages, hash_pages_uniformly(pages, seed, "shortlist"))
    return list(dict.fromkeys([*top_indices, *random_indices]))[:count]


def _rank_pages(pages: Sequence[Page], scores: np.ndarray) -> list[int]:
    """Return indices in descending order of the score divided by the page's rank in its document."""
    document_counts: Counter[str] = Counter()
    ranks = np.zeros(len(pages))
    for index in np.argsort(-scores, kind="stable"):
        document_counts[pages[index].document] += 1
        ranks[index] = document_counts[pages[index].document]
    return np.argsort(-scores / ranks, kind="stable").tolist()


def select_candidates(
    candidates: Mapping[Page, LayoutDescriptor],
    known: Mapping[Page, LayoutDescriptor],
    count: int,
    seed: int,
    acquisition: AcquisitionScores | None = None,
    allow_similar: bool = False,
) -> SelectedCandidates:
    """Select up to `count` candidates. `known` holds the pages that are labelled or being labelled.

    With `acquisition`, which has one row per candidate, the gain is the acquisition score discounted by
    similarity to earlier pages. Without it, this is greedy facility location on layout similarity.
    """
    pages, descriptors = list(candidates), [*candidates.values(), *known.values()]
    size = len(pages)
    similarity = _compute_similarity(descriptors, size)
    fingerprints = np.array([descriptor.fingerprint for descriptor in descriptors])
    is_duplicate = fingerprints @ fingerprints[:size].T > (np.inf if allow_similar else _DUPLICATE_SIMILARITY)
    bin_counts = np.array([np.count_nonzero(descriptor.histogram) for descriptor in candidates.values()])
    variety = bin_counts**_VARIETY_EXPONENT
    documents = np.unique([page.document for page in pages], return_inverse=True)[1]
    known_counts = Counter(page.document for page in known)
    # Log space avoids underflow after hundreds of pages of one document.
    log_weights = np.log1p(-_MAX_JITTER * hash_pages_uniformly(pages, seed, "choice"))
    log_weights += np.log(_KNOWN_DOCUMENT_FACTOR) * np.array([known_counts[page.document] for page in pages])

    coverage, is_excluded = similarity[size:].max(axis=0, initial=0), is_duplicate[size:].any(axis=0)
    selected: list[int] = []
    while len(selected) < count and not is_excluded.all():
        if acquisition:
            novelty = np.sqrt(1 - coverage.clip(max=0.99))
            gains = (acquisition.compute_page_scores(selected) + _EPSILON) * novelty
        else:
            gains = ((similarity[:size] - coverage).clip(min=0).sum(axis=1) + _EPSILON) * variety
        best = int(np.where(is_excluded, -np.inf, np.log(gains) + log_weights).argmax())
        selected.append(best)
        coverage = np.maximum(coverage, similarity[best])
        log_weights[documents == documents[best]] += np.log(_SELECTED_DOCUMENT_FACTOR)
        is_excluded |= is_duplicate[best]
        is_excluded[best] = True

    nearest = similarity[[*selected, *range(size, len(descriptors))]].argmax(axis=0)
    cluster_sizes = np.bincount(nearest, minlength=len(selected))[: len(selected)].clip(min=1)
    return SelectedCandidates(selected, cluster_sizes.tolist(), int(is_excluded.sum()) - len(selected))


def _compute_similarity(descriptors: Sequence[LayoutDescriptor], size: int) -> np.ndarray:
    """Return the (descriptors, size) tf-idf cosine similarity of each histogram to the first `size`."""
    counts = np.array([descriptor.histogram.ravel() for descriptor in descriptors])
    vectors = np.log1p(counts) * np.log1p(len(counts) / (1 + np.count_nonzero(counts, axis=0)))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    return vectors @ vectors[:size].T
