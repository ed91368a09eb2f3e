"""Measure the LLM prior's cost per page, and the AP that its response format loses.

    python benchmarks/llm_cost.py WORKSPACE CORPUS_DIRECTORY [--truth test.json]

The workspace must contain the corpus's pages and have completed `llm-prior`. No LLM is called: the recorded
answers are converted to responses to the real prompts. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from docengine.config.settings import LlmSettings
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.formats.coco import read_coco
from docengine.formats.label_file import LabelFile
from docengine.geometry.boxes import (
    compute_enclosing_box,
    compute_intersection_over_area,
    compute_iou,
    to_box_array,
)
from docengine.geometry.regions import Regions
from docengine.priors.llm.endpoint import LlmEndpoint
from docengine.priors.llm.pricing import TokenPrice
from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.response_parsing import merge_split_responses, parse_response
from docengine.structures.content import PageContent
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace

TOKENIZER = "openai/gpt-4o-mini"
PRICE = TokenPrice(0.15, 0.60)
MAX_USD_PER_1000_PAGES = 0.24
MAX_AP_LOSS = 1.0


def encode_response(regions: Regions, request: LlmRequest, min_iou: float) -> str:
    """Encode `regions` (working frame) as a response to `request`.

    A region is encoded as line ranges if the box around its lines has an IoU of at least `min_iou` with it,
    and as a box otherwise.
    """
    names = list(request.classes)
    rows = []
    for box, label, score in zip(regions.boxes, regions.labels, regions.scores, strict=True):
        line_indices = np.flatnonzero(compute_intersection_over_area(request.boxes, box[None])[:, 0] > 0.5)
        if (
            len(line_indices)
            and compute_iou(compute_enclosing_box(request.boxes[line_indices])[None], box[None]).item()
            >= min_iou
        ):
            location: str | list[int] = format_line_ranges(line_indices + request.first_number)
        else:
            location = [round(corner) for corner in box.tolist()]
        rows.append([names[label], round(100 * score), location])
    return json.dumps(rows, separators=(",", ":"), ensure_ascii=False)


def format_line_ranges(numbers: np.ndarray) -> str:
    """Format ascending line `numbers` as ranges, such as "3-7,9"."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def encode_and_parse(
    regions: Regions, request: LlmRequest, min_iou: float, exchanges: list[tuple[LlmRequest, str]]
) -> Regions:
    """Encode `regions` as responses and parse them. Append each request and response to `exchanges`."""
    if not request.entries:
        return Regions.empty()
    if request.is_too_long:
        parts = (
            encode_and_parse(restrict_to_half(half, request, regions), half, min_iou, exchanges)
            for half in request.halves
        )
        return merge_split_responses(request, *parts)
    response = encode_response(regions, request, min_iou)
    exchanges.append((request, response))
    return parse_response(response, request).regions or Regions.empty()


def restrict_to_half(half: LlmRequest, whole: LlmRequest, regions: Regions) -> Regions:
    """Restrict `regions` to the lines of `half`, which are all that its response can refer to."""
    in_half, in_whole = (
        compute_intersection_over_area(request.boxes, regions.boxes).T > 0.5 for request in (half, whole)
    )
    boxes = regions.boxes.copy()
    for index in np.flatnonzero(in_half.any(axis=1) & (in_half.sum(axis=1) < in_whole.sum(axis=1))):
        boxes[index] = compute_enclosing_box(half.boxes[in_half[index]])
    return replace(regions, boxes=boxes)[np.flatnonzero(in_half.any(axis=1) | ~in_whole.any(axis=1))]


def fit_to_components(regions: Regions, content: PageContent) -> Regions:
    """Replace each box by the enclosing box of the connected components that are more than half inside it."""
    component_boxes = content.components.boxes
    pairs = zip(
        regions.boxes, compute_intersection_over_area(component_boxes, regions.boxes).T > 0.5, strict=True
    )
    boxes = [compute_enclosing_box(component_boxes[inside]) if inside.any() else box for box, inside in pairs]
    return replace(regions, boxes=to_box_array(boxes))


def print_metrics(
    contents: Sequence[PageContent],
    ground_truth: Sequence[Regions],
    recorded: Sequence[Regions],
    classes: Mapping[str, str],
    min_iou: float,
) -> bool:
    """Print the cost and AP metrics, and return whether they meet the targets."""
    exchanges: list[tuple[LlmRequest, str]] = []
    parsed = [
        encode_and_parse(regions, LlmRequest.from_content(content, classes), min_iou, exchanges)
        for regions, content in zip(recorded, contents, strict=True)
    ]
    endpoint, page_count = LlmEndpoint(LlmSettings(model=TOKENIZER)), len(contents)
    input_tokens = sum(endpoint.count_prompt_tokens(request.prompt) for request, _ in exchanges)
    output_tokens = sum(endpoint.count_response_tokens(response) for _, response in exchanges)
    entry_count = sum(len(request.entries) for request, _ in exchanges)
    line_encoded_fraction = np.mean(
        [isinstance(row[2], str) for _, response in exchanges for row in json.loads(response)]
    )
    cost_usd = 1000 * PRICE.compute_cost_usd(input_tokens, output_tokens) / page_count
    print(
        f"{page_count} pages, {len(exchanges)} requests, "
        f"{line_encoded_fraction:.0%} of regions encoded as line numbers"
    )
    print(
        f"per page: {entry_count / page_count:.0f} entries, "
        f"{input_tokens / page_count:.0f} tokens in, {output_tokens / page_count:.0f} out"
    )
    print(f"${cost_usd:.3f} per 1,000 pages (target: at most ${MAX_USD_PER_1000_PAGES})")

    meets_targets = cost_usd <= MAX_USD_PER_1000_PAGES
    fitted: list[Sequence[Regions]] = [
        list(map(fit_to_components, predictions, contents)) for predictions in (recorded, parsed)
    ]
    for name, pair in zip(("raw", "fitted to components"), ([recorded, parsed], fitted), strict=True):
        recorded_ap, parsed_ap = (
            compute_average_precisions(ground_truth, predictions, list(classes))["AP", None]
            for predictions in pair
        )
        print(
            f"AP, {name}: {recorded_ap:.1f} recorded, "
            f"{parsed_ap:.1f} parsed back ({parsed_ap - recorded_ap:+.1f})"
        )
        meets_targets &= recorded_ap - parsed_ap < MAX_AP_LOSS
    return meets_targets


def load_contents(root: Path, names: Sequence[str]) -> tuple[list[Page], list[PageContent]]:
    """Return the pages called `names` in the workspace at `root`, and their contents."""
    reader = WorkspaceReader(Workspace.open(root))
    by_name = {page.name: page for page in reader.iter_pages()}
    contents = reader.read_contents([by_name[name] for name in names])
    return list(contents), list(contents.values())


def get_working_regions(label_file: LabelFile, pages: Sequence[Page]) -> list[Regions]:
    """Return the regions that `label_file` has for each of `pages`, in the working frame."""
    by_name = {entry.name: entry for entry in label_file.pages}
    return [
        by_name[page.name].map_to_page(page).apply_transform(page.get_frame().from_page) for page in pages
    ]


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--truth", default="labels-all.json", help="the corpus's ground-truth file")
    parser.add_argument(
        "--fit", type=float, default=0.9, help="minimum IoU to encode a region as line numbers"
    )
    options = parser.parse_args()
    ground_truth, recorded = (read_coco(options.corpus / name) for name in (options.truth, "llm-prior.json"))
    if list(ground_truth.classes) != list(recorded.classes):
        parser.error("--truth and llm-prior.json must list the same classes, in the same order")
    pages, contents = load_contents(options.workspace, [entry.name for entry in ground_truth.pages])
    regions = get_working_regions(ground_truth, pages), get_working_regions(recorded, pages)
    sys.exit(0 if print_metrics(contents, *regions, ground_truth.classes, options.fit) else 1)


if __name__ == "__main__":
    main()
