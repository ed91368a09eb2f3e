"""The workspace index: a small summary of the pages and labels, so that planning a run reads no table."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict, Field

from docengine.files import compute_digest
from docengine.geometry.regions import Regions
from docengine.structures.page import Page

INDEX_DIRECTORY = "index"
INDEX_FILE = "index.json"
_STORED_BY_ALIAS = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class ShardSummary(BaseModel):
    """The size and digests of one shard."""

    model_config = _STORED_BY_ALIAS

    size: int
    """The number of pages."""
    pages_digest: str = Field(validation_alias="pages", serialization_alias="pages")
    """The digest of the pages' ids."""
    splits_digest: str = Field(validation_alias="splits", serialization_alias="splits")
    """The digest of the pages' splits and documents."""
    has_labelled: bool
    """Whether any page has training labels."""


class WorkspaceIndex(BaseModel):
    """The content of index/index.json, which ingest writes."""

    model_config = _STORED_BY_ALIAS

    classes: dict[str, str] = {}
    """Descriptions by class name."""
    scored_classes: list[str] = []
    """`classes`, then the classes that only the test labels have."""
    split_sizes: dict[str, int] = {}
    """Page counts by split."""
    shards: dict[int, ShardSummary] = {}
    labels_digest: str = Field(default="", validation_alias="labels", serialization_alias="labels")
    """The digest of the training labels."""
    test_digest: str = Field(default="", validation_alias="test", serialization_alias="test")
    """The digest of the test labels."""
    order_digest: str = ""
    """The digest of the reading order in all labels. It is empty if they have none."""
    has_polygons: bool = False
    """Whether any training label has a polygon."""

    @property
    def has_labels(self) -> bool:
        """Whether there are training labels."""
        return bool(self.split_sizes.get("labelled") and self.classes)

    def add_shard(self, pages: Sequence[Page]) -> None:
        """Add the summary of the shard that consists of `pages`."""
        sorted_pages = sorted(pages, key=lambda page: page.page_id)
        self.shards[pages[0].shard] = ShardSummary(
            size=len(pages),
            pages_digest=compute_digest([page.page_id for page in sorted_pages]),
            splits_digest=compute_digest([(page.split, page.document) for page in sorted_pages]),
            has_labelled=any(page.split == "labelled" for page in pages),
        )
        for page in pages:
            self.split_sizes[page.split] = self.split_sizes.get(page.split, 0) + 1

    def set_labels(self, labels: Mapping[Page, Regions]) -> None:
        """Set the label digests and `has_polygons` from all training and test `labels`."""
        training_labels, test_labels = (
            {page: regions for page, regions in labels.items() if page.split == split}
            for split in ("labelled", "test")
        )
        self.labels_digest = _compute_labels_digest(training_labels)
        self.test_digest = _compute_labels_digest(test_labels)
        orders = {
            page.page_id: item.orders.tolist() for page, item in labels.items() if item.orders is not None
        }
        self.order_digest = compute_digest(orders) if orders else ""
        self.has_polygons = any(regions.polygons is not None for regions in training_labels.values())


def _compute_labels_digest(labels: Mapping[Page, Regions]) -> str:
    entries = {}
    for page, regions in labels.items():
        arrays = (regions.boxes, regions.labels, regions.polygons)
        entries[page.page_id] = [page.document, *(array.tolist() for array in arrays if array is not None)]
    return compute_digest(entries)
