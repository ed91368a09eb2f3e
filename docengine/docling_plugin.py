"""A docengine model as Docling's layout model. Docling loads this module through an entry point."""

import re
import tempfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from docling.datamodel.base_models import Cluster, LayoutPrediction, Page
from docling.datamodel.document import ConversionResult, InputDocument
from docling.datamodel.pipeline_options import BaseLayoutOptions
from docling.models.base_layout_model import BaseLayoutModel
from docling.utils.layout_postprocessor import LayoutPostprocessor
from docling.utils.locks import pypdfium2_lock
from docling_core.types.doc import BoundingBox, DocItemLabel

from docengine.errors import UserError
from docengine.prediction.model import load_model
from docengine.structures.roles import Role

_SCORE_THRESHOLDS = {label.value: score for label, score in LayoutPostprocessor.CONFIDENCE_THRESHOLDS.items()}
"""The labels that Docling accepts from a layout model, each with the minimum score that it keeps."""
_LABEL_BY_ROLE: dict[Role, str] = {
    "title": "title",
    "heading": "section_header",
    "list-item": "list_item",
    "table": "table",
    "figure": "picture",
    "caption": "caption",
    "formula": "formula",
    "code": "code",
    "footnote": "footnote",
    "furniture": "page_header",
}
"""Other roles are `text`."""
_UNLABELLED_ROLES: tuple[Role, ...] = ("separator", "cell")


class DocengineLayoutOptions(BaseLayoutOptions):
    """The layout options that select a docengine model in Docling's pipeline."""

    kind: ClassVar[str] = "docengine"
    model: Path
    """A workspace, or an exported model."""
    labels: dict[str, str | None] = {}  # noqa: RUF012 - pydantic copies it
    """Docling labels by class, instead of those from the name or the role. None excludes a class."""
    vision_only: bool = False
    trust_config: bool = False


class DocengineLayoutModel(BaseLayoutModel):
    """An adapter from `docengine.Model` to Docling's layout model interface."""

    def __init__(self, options: DocengineLayoutOptions, **unused: Any) -> None:
        self._model = load_model(
            options.model, vision_only=options.vision_only, trust_config=options.trust_config
        )
        self._labels = _map_classes_to_labels(self._model.roles, options.labels)

    @classmethod
    def get_options_type(cls) -> type[BaseLayoutOptions]:
        """Return the options class by which Docling selects this model."""
        return DocengineLayoutOptions

    def predict_layout(self, conv_res: ConversionResult, pages: Sequence[Page]) -> list[LayoutPrediction]:
        """Return the layout of each of `pages`, with boxes in the frame of `page.size`."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = _get_document_path(conv_res.input, Path(temporary_directory))
            return [LayoutPrediction(clusters=self._predict_clusters(path, page)) for page in pages]

    def _predict_clusters(self, path: Path, page: Page) -> list[Cluster]:
        if page.size is None or page._backend is None or not page._backend.is_valid():
            return []
        with pypdfium2_lock:
            layout = self._model.predict_page(path, page.page_no - 1)
        scale = np.tile([page.size.width / layout.width, page.size.height / layout.height], 2)
        return [
            Cluster(
                id=index,
                label=label,
                # Docling drops a cluster under its threshold, which would leave the layout incomplete.
                confidence=max(region.score, _SCORE_THRESHOLDS[label.value]),
                bbox=BoundingBox(**dict(zip("ltrb", (scale * region.box).tolist(), strict=True))),
            )
            for index, region in enumerate(layout.regions)
            if (label := self._labels.get(region.label))
        ]


def layout_engines() -> dict[str, list[type[BaseLayoutModel]]]:
    """Return the layout models of this plugin. Docling requires this function name."""
    return {"layout_engines": [DocengineLayoutModel]}


def _map_classes_to_labels(
    roles: dict[str, Role], overrides: dict[str, str | None]
) -> dict[str, DocItemLabel]:
    if unknown_classes := overrides.keys() - roles.keys():
        raise UserError(
            f"Unknown classes in `labels`: {', '.join(sorted(unknown_classes))}. "
            f"The model's classes are: {', '.join(roles)}"
        )
    for name, label in overrides.items():
        if label is not None and label not in _SCORE_THRESHOLDS:
            raise UserError(
                f"`labels` maps {name} to {label!r}, which is not a Docling label. "
                f"Use None or one of: {', '.join(sorted(_SCORE_THRESHOLDS))}"
            )
    labels = {name: _infer_label(name, role) for name, role in roles.items()} | overrides
    return {name: DocItemLabel(label) for name, label in labels.items() if label is not None}


def _infer_label(class_name: str, role: Role) -> str | None:
    if (label := re.sub(r"[\s-]+", "_", class_name.lower())) in _SCORE_THRESHOLDS:
        return label
    return None if role in _UNLABELLED_ROLES else _LABEL_BY_ROLE.get(role, "text")


def _get_document_path(document: InputDocument, temporary_directory: Path) -> Path:
    """Return the path of `document`. A stream is written to a file once for all its pages."""
    source = document._backend.path_or_stream if document._backend else Path(document.file)
    if not isinstance(source, BytesIO):
        return Path(source)
    path = temporary_directory / document.file.name
    path.write_bytes(source.getbuffer())
    return path
