"""The model that the runner trains: a detector with the paper's total loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn

from docengine.training.dataset import PSEUDO_BRANCH, SUPERVISED_BRANCH
from docengine.training.semi_supervised.consistency import CrossModalConsistency
from docengine.training.semi_supervised.options import SemiSupervisedOptions


class _IdentityPreprocessor(nn.Module):
    """A no-op, because each branch is passed through the detector's own data preprocessor."""

    def forward(self, data: dict, training: bool) -> dict:
        return data


@MODELS.register_module()
class SemiSupervisedLearner(BaseModel):
    """A detector with the paper's total loss.

    loss = supervised + `pseudo_weight` × pseudo + `consistency_weight` × consistency
    """

    def __init__(self, detector: nn.Module, options: SemiSupervisedOptions) -> None:
        super().__init__(_IdentityPreprocessor())
        self.detector, self._options = detector, options
        self.consistency = CrossModalConsistency(options.text_encoder) if options.consistency_weight else None

    def forward(self, branches: dict[str, dict], mode: str = "loss") -> dict[str, Tensor]:
        """Return the weighted scalar loss terms for `branches`, which maps each branch name to its batch."""
        losses = {}
        for branch, batch in branches.items():
            data = self.detector.data_preprocessor(batch, training=True)
            images, samples = data["inputs"], data["data_samples"]
            with _capture_feature_maps(self.detector) as feature_maps:
                loss = self.parse_losses(self.detector.loss(images, samples))[0]
            losses[f"{branch}_loss"] = loss * (self._options.pseudo_weight if branch == PSEUDO_BRANCH else 1)
            # As in the paper, consistency applies only to the unlabelled pages if they have their own branch.
            if self.consistency and (branch != SUPERVISED_BRANCH or len(branches) == 1):
                feature_map = feature_maps[0] if feature_maps else None
                consistency_loss = self.consistency(samples, feature_map, images.size(2))
                losses["consistency_loss"] = self._options.consistency_weight * consistency_loss
        return losses


@contextmanager
def _capture_feature_maps(detector: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the first feature map of each `extract_feat` call. MMDetection's `loss` does not return it."""
    feature_maps, extract_features = [], detector.extract_feat

    def extract_and_capture(*args: Any, **kwargs: Any) -> Any:
        features = extract_features(*args, **kwargs)
        feature_maps.append(features[0])
        return features

    detector.extract_feat = extract_and_capture
    try:
        yield feature_maps
    finally:
        detector.extract_feat = extract_features
