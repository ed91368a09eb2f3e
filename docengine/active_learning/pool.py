"""A bounded sample of the unlabelled pages, with their descriptors and acquisition scores."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from docengine.active_learning.acquisition import MIN_CANDIDATE_PROBABILITY, AcquisitionScores
from docengine.active_learning.descriptors import LayoutDescriptor, compute_layout_descriptor
from docengine.active_learning.selection import hash_pages_uniformly
from docengine.errors import PageError
from docengine.execution.parallel import map_pages
from docengine.geometry.regions import Regions
from docengine.storage.schemas import FUSED_REGIONS
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import Page
from docengine.structures.region_source import FUSION_SOURCE_NAMES

_MAX_SHARDS, _MAX_PAGES = 128, 25_000
_SCORE_COLUMNS = [f"{source}_score" for source in FUSION_SOURCE_NAMES]
CANDIDATE_COLUMNS = ["page_id", "label", "probability", *_SCORE_COLUMNS]
"""The columns of `fused_regions` that `compute_acquisition_scores` reads."""


def sample_pool(
    shard_sizes: Mapping[int, int], read_shard_pages: Callable[[int], list[Page]], seed: int
) -> list[Page]:
    """Return about `_MAX_PAGES` unlabelled pages at most, sorted by id.

    They come from at most `_MAX_SHARDS` shards, which bounds the number of files to read.
    """
    # Exponential keys give a sample without replacement, weighted by shard size.
    keys = np.random.default_rng(seed).exponential(size=len(shard_sizes)) / list(shard_sizes.values())
    shards = np.array(list(shard_sizes))[np.argsort(keys)[:_MAX_SHARDS]].tolist()
    fraction = _MAX_PAGES / sum(shard_sizes[shard] for shard in shards)
    pool = []
    for shard in shards:
        pages = [page for page in read_shard_pages(shard) if page.split == "unlabelled"]
        hashes = hash_pages_uniformly(pages, seed, "pool")
        pool += [page for page, value in zip(pages, hashes, strict=True) if value < fraction]
    return sorted(pool, key=lambda page: page.page_id)


def iter_layout_descriptors(
    stored_components: Iterable[tuple[Page, ConnectedComponents | None]], has_angles: bool, lang: str
) -> Iterator[tuple[Page, LayoutDescriptor | PageError | None]]:
    """Yield each page with its descriptor, its rendering error, or None if it is blank.

    Pages without stored components come last and are rendered in worker processes. Unless `has_angles`,
    their orientation is detected first, with the Tesseract languages `lang`.
    """
    pending = []
    for page, components in stored_components:
        if components is None:
            pending.append(page)
        else:
            yield page, _compute_page_descriptor(page, components)
    if pending:
        yield from map_pages(partial(_load_page_descriptor, has_angles=has_angles, lang=lang), pending)


def _load_page_descriptor(page: Page, has_angles: bool, lang: str) -> LayoutDescriptor | None:
    from docengine.documents.loader import load_components
    from docengine.ocr.orientation import detect_orientation

    upright = page if has_angles else detect_orientation(page, lang)
    return _compute_page_descriptor(upright, load_components(upright))


def _compute_page_descriptor(page: Page, components: ConnectedComponents) -> LayoutDescriptor | None:
    frame = page.get_frame()
    return compute_layout_descriptor(components, frame.width, frame.height)


def compute_acquisition_scores(
    pages: Sequence[Page],
    fused_tables: Iterable[pa.Table],
    ground_truth: Iterable[Regions],
    classes: Sequence[str],
) -> AcquisitionScores:
    """Return the acquisition scores of `pages`, in their order.

    `fused_tables` hold their rows of `fused_regions`. `ground_truth` has one entry per labelled page.
    """
    is_informative = pc.field("probability") > MIN_CANDIDATE_PROBABILITY
    tables = [table.select(CANDIDATE_COLUMNS).filter(is_informative) for table in fused_tables]
    rows = pa.concat_tables([FUSED_REGIONS.schema.empty_table().select(CANDIDATE_COLUMNS), *tables])
    label_sets = [set(regions.labels) for regions in ground_truth]
    return AcquisitionScores.from_candidates(
        pc.index_in(rows["page_id"], pa.array([page.page_id for page in pages], pa.string())).to_numpy(),
        pc.index_in(rows["label"], pa.array(classes)).to_numpy(),
        rows["probability"].to_numpy(),
        np.column_stack([rows[column].to_numpy() for column in _SCORE_COLUMNS]),
        len(pages),
        {name: sum(label in labels for labels in label_sets) for label, name in enumerate(classes)},
    )
