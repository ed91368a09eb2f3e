"""The low-level and high-level contrastive losses on the queries that are selected from the encoder."""

import torch
from mmdet.models.layers import MLP
from torch import Tensor, nn
from torch.nn.functional import normalize

UNMATCHED = -1
"""The label of a query that is matched to no region."""

_PROJECTION_SIZE = 128
_COUNT_SMOOTHING = 10
"""Prevents a small member count alone from inflating a prototype's concentration."""
_MAX_CONCENTRATION_RATIO = 4.0
"""Concentrations are clamped to this factor of the temperature, since a prototype may have one member."""


def compute_low_level_loss(
    features: Tensor, labels: Tensor, region_features: Tensor, region_labels: Tensor, temperature: float
) -> Tensor:
    """Compute InfoNCE between (R, D) `region_features` and the (K, D) query `features` of the same class."""
    return _compute_info_nce(features @ region_features.T / temperature, labels[:, None] == region_labels)


def compute_high_level_loss(
    features: Tensor, labels: Tensor, prototypes: Tensor, temperature: float
) -> Tensor:
    """Compute InfoNCE between (classes, D) `prototypes` and the (K, D) query `features` of the same class."""
    is_member = labels[:, None] == torch.arange(len(prototypes), device=labels.device)
    concentrations = compute_concentrations(features, prototypes, is_member, temperature)
    return _compute_info_nce(features @ prototypes.T / concentrations, is_member)


@torch.no_grad()
def compute_concentrations(
    features: Tensor, prototypes: Tensor, is_member: Tensor, temperature: float
) -> Tensor:
    """Return (classes,) φ = Σ ‖f − p‖ / (Z log(Z + 10)) over each prototype's Z members, scaled to mean τ."""
    counts = is_member.sum(dim=0)
    distances = (torch.cdist(features, prototypes) * is_member).sum(dim=0)
    concentrations = distances / (counts.clamp(min=1) * (counts + _COUNT_SMOOTHING).log())
    ratios = (concentrations / concentrations[counts > 0].mean()).nan_to_num(nan=1.0)
    return temperature * ratios.clamp(1 / _MAX_CONCENTRATION_RATIO, _MAX_CONCENTRATION_RATIO)


def _compute_info_nce(logits: Tensor, is_positive: Tensor) -> Tensor:
    """Average −log softmax over the positive pairs. The paper's sum would grow with the number of pairs."""
    return -logits.log_softmax(dim=0)[is_positive].sum() / is_positive.sum().clamp(min=1)


class LowLevelContrast(nn.Module):
    """The loss between queries and pixel embeddings. The projections' names are state-dict keys."""

    def __init__(self, query_size: int, pixel_size: int) -> None:
        super().__init__()
        self.of_queries = MLP(query_size, query_size, _PROJECTION_SIZE, 2)
        self.of_pixels = MLP(pixel_size, query_size, _PROJECTION_SIZE, 2)

    def forward(
        self,
        queries: Tensor,
        labels: Tensor,
        region_features: Tensor,
        region_labels: Tensor,
        temperature: float,
    ) -> Tensor:
        """Return the loss of (K, `query_size`) `queries` and (R, `pixel_size`) `region_features`."""
        features = normalize(self.of_queries(queries))
        region_features = normalize(self.of_pixels(region_features))
        return compute_low_level_loss(features, labels, region_features, region_labels, temperature)


class HighLevelContrast(nn.Module):
    """The loss between deeply projected queries and a learned prototype per class."""

    def __init__(self, query_size: int, class_count: int) -> None:
        super().__init__()
        self.of_queries = MLP(query_size, query_size, _PROJECTION_SIZE, 4)
        self.prototypes = nn.Parameter(normalize(torch.randn(class_count, _PROJECTION_SIZE)))

    def forward(self, queries: Tensor, labels: Tensor, temperature: float) -> Tensor:
        """Return the loss of (K, `query_size`) `queries` with (K,) `labels`."""
        features = normalize(self.of_queries(queries))
        return compute_high_level_loss(features, labels, normalize(self.prototypes), temperature)
