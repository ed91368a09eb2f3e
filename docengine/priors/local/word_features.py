"""Node features from words: the classes that a node's words, and its left neighbour's, have in training.

They separate classes that differ only by their text, such as the amounts after "Tax" and after "Total".
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from zlib import crc32

import numpy as np

from docengine.ml.parameters import JsonFloat32Array, SavedParameters
from docengine.structures.text import Word

type NodeTokens = Sequence[Sequence[int]]
"""Per node, its distinct tokens. A token is a word's hash, so that a saved model holds no page text."""

_TOKEN_PATTERN = re.compile(r"[^\W\d_]+|[\d.,:/-]*\d")
_DIGIT_RUN = re.compile(r"\d+")
_MAX_WORD_COUNT = 4
"""Only the start of a line indicates its class."""
_MIN_PAGE_COUNT = 3
_MAX_TOKEN_COUNT = 2000
_PSEUDO_COUNT = 2.0


def tokenize_nodes(node_words: Sequence[Sequence[Word]], left_neighbours: np.ndarray) -> NodeTokens:
    """Return each node's own tokens, which are even, and those of its left neighbour, which are odd."""
    hashes = []
    for words in node_words:
        text = " ".join(word.text for word in words[:_MAX_WORD_COUNT]).casefold()
        tokens = {_DIGIT_RUN.sub("0", token) for token in _TOKEN_PATTERN.findall(text)}
        hashes.append(sorted(2 * crc32(token.encode(errors="replace")) for token in tokens))
    return [
        own + ([token + 1 for token in hashes[left]] if left >= 0 else [])
        for own, left in zip(hashes, left_neighbours.tolist(), strict=True)
    ]


class WordEncoder(SavedParameters):
    """A target encoding of the frequent tokens. Each page that has a token adds 1 to its counts."""

    class_counts: dict[int, JsonFloat32Array]
    """Per token, the (classes,) counts of its nodes' classes."""
    class_frequencies: JsonFloat32Array
    """(classes,) the distribution over all tokens."""

    @classmethod
    def fit(cls, page_counts: Sequence[dict[int, np.ndarray]], class_count: int) -> "WordEncoder":
        """Sum the results of `count_token_classes` for the training pages."""
        counts_by_token = defaultdict(list)
        for counts in page_counts:
            for token, values in counts.items():
                counts_by_token[token].append(values)
        frequent = sorted(counts_by_token.items(), key=lambda item: -len(item[1]))[:_MAX_TOKEN_COUNT]
        class_counts = {token: sum(values) for token, values in frequent if len(values) >= _MIN_PAGE_COUNT}
        totals = np.sum([np.ones(class_count), *class_counts.values()], axis=0)
        return cls(class_counts=class_counts, class_frequencies=totals / totals.sum())

    def encode(self, tokens: NodeTokens, own_counts: dict[int, np.ndarray] | None = None) -> np.ndarray:
        """Return (N, 2 * classes) float32 features: the mean shift in class probabilities, for each parity.

        For a training page, `own_counts` is its contribution, which is subtracted to prevent target leakage.
        """
        shifts = {}
        for token in {token for node_tokens in tokens for token in node_tokens} & self.class_counts.keys():
            counts = self.class_counts[token]
            if own_counts and token in own_counts:
                counts = counts - own_counts[token]
            total = counts.sum()
            shifts[token] = (counts - total * self.class_frequencies) / (total + _PSEUDO_COUNT)
        features = np.zeros((len(tokens), 2, len(self.class_frequencies)), np.float32)
        token_counts = np.zeros((len(tokens), 2, 1), np.float32)
        for node, node_tokens in enumerate(tokens):
            for token in node_tokens:
                if token in shifts:
                    features[node, token % 2] += shifts[token]
                    token_counts[node, token % 2] += 1
        return (features / token_counts.clip(min=1)).reshape(len(tokens), -1)


def count_token_classes(tokens: NodeTokens, targets: np.ndarray, class_count: int) -> dict[int, np.ndarray]:
    """Return, per token of one page, the (classes,) distribution of its nodes' (N,) `targets`."""
    targets_by_token = defaultdict(list)
    for node_tokens, target in zip(tokens, targets.tolist(), strict=True):
        for token in node_tokens:
            targets_by_token[token].append(target)
    return {
        token: np.bincount(values, minlength=class_count) / len(values)
        for token, values in targets_by_token.items()
    }
