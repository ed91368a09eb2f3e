"""Order the glyphs of rotated and vertical text along their own direction, which pdfium does not."""

from dataclasses import replace

import numpy as np

from docengine.documents.pdf import OpenPdfPage
from docengine.geometry.boxes import compute_box_centers, compute_enclosing_boxes
from docengine.geometry.transform import Transform
from docengine.ocr.pdf_glyphs import Glyphs, find_right_to_left_codes, read_advance_geometry
from docengine.ocr.pdf_unicode import find_cjk_codes

_MAX_UPRIGHT_DEGREES = 3.0
_MAX_ANGLE_DIFFERENCE = 12.0
"""Consecutive glyphs whose angles differ by less have one direction, so that curved text stays joined."""
# In units of the font size.
_ASCENT, _DESCENT = 0.75, 0.2
_MIN_SPACE_WIDTH = 0.15
_MIN_VERTICAL_SPACE_WIDTH = 0.7


def orient_glyphs(pdf_page: OpenPdfPage, glyphs: Glyphs, page_size: tuple[int, int]) -> Glyphs:
    """Return `glyphs` with their `angles` and `upright_boxes`. Those that are not upright are moved last."""
    angles = glyphs.get_style_values("angle_degrees")
    is_rotated = abs(angles) > _MAX_UPRIGHT_DEGREES
    if not is_rotated.any() and not find_cjk_codes(glyphs.codes).any():
        return glyphs
    order = np.argsort(glyphs.object_indices, kind="stable")
    is_vertical = np.zeros(len(glyphs), bool)
    is_vertical[order] = _find_vertical_glyphs(glyphs[order], angles[order])
    if not len(order := order[(is_rotated | is_vertical)[order]]):
        return glyphs
    angles, is_vertical = (angles + 90 * is_vertical)[order], is_vertical[order]
    is_group_start = np.append(True, abs((np.diff(angles) + 180) % 360 - 180) > _MAX_ANGLE_DIFFERENCE)
    angles = angles[is_group_start].round(1)[is_group_start.cumsum() - 1] % 360

    rotated = glyphs[order]
    origins, advance_boxes = read_advance_geometry(
        pdf_page, rotated.character_indices, pdf_page.compute_pixel_transform(*page_size)
    )
    start, baseline = _rotate_points_upright(origins, angles).T
    end = np.maximum(
        2 * _rotate_points_upright(compute_box_centers(advance_boxes), angles)[:, 0] - start, start
    )
    sizes = rotated.font_sizes
    boxes = np.column_stack([start, baseline - _ASCENT * sizes, end, baseline + _DESCENT * sizes])
    centers = _rotate_points_upright(compute_box_centers(rotated.boxes), angles)
    boxes[is_vertical] = np.hstack([centers - sizes[:, None] / 2, centers + sizes[:, None] / 2])[is_vertical]
    rotated = _sort_rows(replace(rotated, angles=angles, upright_boxes=boxes), is_group_start, is_vertical)

    is_moved = np.zeros(len(glyphs), bool)
    is_moved[order] = True
    return glyphs.drop(is_moved).concatenate(rotated)


def rotate_boxes_upright(boxes: np.ndarray, angle_degrees: float) -> np.ndarray:
    """Map (N, 4) boxes to the frame in which text at `angle_degrees` runs from left to right."""
    return Transform.from_rotation(-angle_degrees, (0, 0), (0, 0)).map_boxes(boxes)


def _rotate_points_upright(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    (x, y), cos, sin = points.T, np.cos(np.radians(angles)), np.sin(np.radians(angles))
    return np.column_stack([x * cos + y * sin, y * cos - x * sin])


def _find_vertical_glyphs(glyphs: Glyphs, angles: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the glyphs, given in drawing order, that are set in top-to-bottom columns.

    Columns come from a vertical font, or from glyphs that are positioned one at a time.
    """
    steps = _rotate_points_upright(np.diff(compute_box_centers(glyphs.boxes), axis=0), angles[1:])
    along, down = (steps / glyphs.font_sizes[1:, None]).T
    is_cjk, objects = find_cjk_codes(glyphs.codes), glyphs.object_indices
    is_step_down = (abs(along) < 0.5) & (down > 0.5) & (down < 1.7) & is_cjk[1:] & is_cjk[:-1]
    is_same_object = objects[1:] == objects[:-1]
    object_count = objects.max() + 1
    has_vertical_font = np.bincount(objects[1:], is_step_down & is_same_object, object_count) > 0
    # A single step is also how a line's last character is followed by a one-character line.
    is_step_down &= (np.bincount(objects)[objects] == 1)[1:]
    is_repeated = is_step_down & (np.append(is_step_down[1:], False) | np.append(False, is_step_down[:-1]))
    return has_vertical_font[objects] | np.append(is_repeated, False) | np.append(False, is_repeated)


def _sort_rows(glyphs: Glyphs, is_group_start: np.ndarray, is_vertical: np.ndarray) -> Glyphs:
    """Sort the consecutive text objects of each row along it, and delimit words by their gaps."""
    # The larger size of each glyph and its predecessor, so that a superscript stays in its row and word.
    boxes, sizes = glyphs.upright_boxes, np.maximum(glyphs.font_sizes, np.roll(glyphs.font_sizes, 1))
    is_row_start = is_group_start | np.append(True, abs(np.diff(boxes[:, 3])) > 0.6 * sizes[1:])
    is_run_start = is_row_start | (np.diff(glyphs.object_indices, prepend=-1) != 0)
    rows, runs = is_row_start.cumsum() - 1, is_run_start.cumsum() - 1
    is_right_to_left = np.bincount(rows, find_right_to_left_codes(glyphs.codes)) > np.bincount(rows) / 2
    run_starts = compute_enclosing_boxes(boxes, runs, runs[-1] + 1)[runs, 0]
    order = np.lexsort((runs, np.where(is_right_to_left[rows], -run_starts, run_starts), rows))
    glyphs, boxes = glyphs[order], boxes[order]
    gaps = np.append(0, np.maximum(boxes[1:, 0] - boxes[:-1, 2], boxes[:-1, 0] - boxes[1:, 2])) / sizes[order]
    has_space = np.where(is_run_start[order], gaps > _MIN_SPACE_WIDTH, glyphs.is_word_start & (gaps > 0))
    has_space = np.where(is_vertical[order], gaps > _MIN_VERTICAL_SPACE_WIDTH, has_space)
    return replace(glyphs, is_word_start=has_space | is_row_start)
