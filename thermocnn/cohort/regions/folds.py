"""Detection of the inframammary folds in the gradients of a `Chest`. The skin is warmer below a fold than above it.

Lengths are in chest units, unless stated otherwise. One unit is half the width of the trunk.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .chest import PIXELS_PER_UNIT, Chest

# A fold is modeled as a parabola. The candidate distances of its vertex from the midline, and curvatures:
_VERTICES, _CURVATURES = (0.5, 0.62, 0.75), (0.5, 1.1, 1.8, 2.6)
_COLUMNS = range(int(0.25 * PIXELS_PER_UNIT), int(0.95 * PIXELS_PER_UNIT))
_CENTRAL_HALF_WIDTH, _CENTRAL_SHIFTS = 12, (-6, -3, 0, 3, 6)  # grid pixels, of a fold that crosses the midline
_BOTTOM_PADDING = int(0.15 * PIXELS_PER_UNIT)  # rows; allows for a vertex below the frame
_MAX_SLOPE = 3  # rows per column of a traced fold
_MIN_RESPONSE = 0.25  # a weaker segment reduces the score of a traced fold
_MIN_TRACE_SCORE = 4.0  # the response above `_MIN_RESPONSE`, summed over the length in grid pixels

_OVERHANG_ROWS = PIXELS_PER_UNIT // 4  # over which the underside of a breast narrows the outline
_OVERHANG_RANGE = (0.15, 0.45)  # by that much; a waist narrows less, and the end of an arm or the body more


class Folds(NamedTuple):
    """The folds of both breasts. A score is a mean template response, at most 1."""

    lower: float  # y coordinate of the lower fold of the best pair
    height_difference: float  # within that pair
    score: float  # of that pair
    max_score: float  # of the stronger fold, which a mastectomy leaves unchanged
    central_score: float  # of the best fold across the midline, which only a side view has
    lowest: float  # y coordinate of the lowest point of either breast


def find_folds(chest: Chest, armpit: float) -> Folds:
    """Find the folds of `chest` by template matching, given the y coordinate of the `armpit`."""
    gradients = np.stack(chest.compute_gradients(1.0), 2)  # [sides, rows, lateral and vertical, columns]
    scores = _match_templates(gradients[..., _COLUMNS], _create_templates(_COLUMNS, _VERTICES, _CURVATURES))
    rows = np.arange(scores.shape[1])

    # Penalize distance from the armpits, to reject clavicles and abdomen. After a mastectomy one fold dominates.
    armpit_distance = rows / PIXELS_PER_UNIT - armpit
    left, right = (
        scores
        - 0.5 * np.maximum(0.55 - armpit_distance, 0)
        - 0.4 * np.maximum(armpit_distance - 1.3, 0)
        - 0.1 * abs(armpit_distance - 0.85)
    )
    height_penalty = np.maximum(abs(rows[:, None] - rows) / PIXELS_PER_UNIT - 0.05, 0)
    pair = np.unravel_index((left[:, None] + right - 1.2 * height_penalty).argmax(), height_penalty.shape)
    lower_row, first_row = int(max(pair)), int(np.clip((armpit + 0.375) * PIXELS_PER_UNIT, 0, gradients.shape[1] - 1))
    lowest_rows = [_trace_fold(side, lower_row) for side in gradients]
    lowest_rows += [_find_overhang(widths, lower_row) for widths in chest.widths]
    return Folds(
        lower=lower_row / PIXELS_PER_UNIT,
        height_difference=float(np.ptp(pair)) / PIXELS_PER_UNIT,
        score=float(scores[[0, 1], pair].mean()),
        max_score=float(scores[:, first_row:].max()),
        central_score=float(_match_central_fold(gradients)[:, first_row:].max()),
        lowest=max(lower_row, *lowest_rows) / PIXELS_PER_UNIT,
    )


@functools.cache
def _create_templates(columns: range, vertices: tuple[float, ...], curvatures: tuple[float, ...]) -> np.ndarray:
    """Return [curves, 2, columns, rows] templates of each parabola's normals, with its vertex in the last row."""
    curves = [
        (curvature, np.array(columns) / PIXELS_PER_UNIT - vertex) for vertex in vertices for curvature in curvatures
    ]
    row_offsets = np.rint([curvature * x**2 * PIXELS_PER_UNIT for curvature, x in curves]).astype(int)
    templates = np.zeros((len(curves), 2, len(columns), row_offsets.max() + 1), np.float32)
    for template, (curvature, x), offsets in zip(templates, curves, row_offsets, strict=True):
        template[:, np.arange(len(x)), -1 - offsets] = (
            [2 * curvature * x, np.ones_like(x)] / np.hypot(2 * curvature * x, 1) / len(x)
        )
    return templates


def _match_templates(gradients: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """Return the [N, vertex rows] best response of `templates` to [N, rows, 2, columns] `gradients`."""
    height = templates.shape[-1]
    padded = np.pad(gradients, ((0, 0), (height - 1, _BOTTOM_PADDING), (0, 0), (0, 0)))
    return np.tensordot(sliding_window_view(padded, height, axis=1), templates, ((2, 3, 4), (1, 2, 3))).max(-1)


def _match_central_fold(gradients: np.ndarray) -> np.ndarray:
    """Return the [shifts, vertex rows] response of a fold whose vertex is near the midline."""
    left, right = gradients
    joined = np.concatenate([left[..., ::-1] * np.array([[-1], [1]], np.float32), right], -1)
    columns = range(-_CENTRAL_HALF_WIDTH, _CENTRAL_HALF_WIDTH)
    windows = np.stack([joined[..., np.add(columns, left.shape[-1] + shift)] for shift in _CENTRAL_SHIFTS])
    return _match_templates(windows, _create_templates(columns, (-0.5 / PIXELS_PER_UNIT,), _CURVATURES[:3]))


def _trace_fold(gradients: np.ndarray, last_start_row: int) -> int:
    """Return the last row of the strongest edge that descends from the sternum, or 0 if there is none.

    A pendulous or enlarged breast matches no template, so its edge is traced by dynamic programming.

    Args:
        gradients: [rows, 2, columns] of one half of a chest.
        last_start_row: The edge starts at or above this row, which excludes the folds of the abdomen.
    """
    row_count, slopes = len(gradients), np.arange(_MAX_SLOPE + 1)[:, None]
    lateral, vertical = gradients.transpose(1, 2, 0)[:, :, None]
    normal, tangential = vertical - slopes * lateral, lateral + slopes * vertical  # times the length of a step
    gains = normal - abs(tangential) - _MIN_RESPONSE * np.hypot(slopes, 1)  # [columns, slopes, rows]
    previous_rows = np.arange(row_count) - slopes + _MAX_SLOPE
    totals = np.full((_COLUMNS.stop, _MAX_SLOPE + row_count), -np.inf)
    start_totals = np.where(np.arange(row_count) <= last_start_row, 0, -np.inf)
    for column in range(_COLUMNS.start // 2, _COLUMNS.stop):
        extended = (totals[column - 1, previous_rows] + gains[column]).max(0)
        totals[column, _MAX_SLOPE:] = np.maximum(extended, start_totals) if column < 2 * _COLUMNS.start else extended
    scores = totals[:, _MAX_SLOPE:].max(0)
    return int(scores.argmax()) if scores.max() >= _MIN_TRACE_SCORE else 0


def _find_overhang(widths: np.ndarray, fold_row: int) -> int:
    """Return the lowest row of a breast that overhangs the trunk, or 0 if the outline shows none near `fold_row`.

    An inflamed breast can be as warm as the skin below it, so that only `widths`, the [rows] outline, shows its extent.
    """
    rows = np.arange(max(fold_row, _OVERHANG_ROWS), min(fold_row + int(0.7 * PIXELS_PER_UNIT), len(widths)))
    overhangs = widths[rows - _OVERHANG_ROWS] - widths[rows]
    if not (rows.size and _OVERHANG_RANGE[0] <= overhangs.max() <= _OVERHANG_RANGE[1]):
        return 0
    sag = overhangs.max() - _OVERHANG_RANGE[0]  # a large breast hangs below the corner of the outline
    return int(rows[overhangs.argmax()] + round(sag * PIXELS_PER_UNIT))
