"""Detection of a color bar: a narrow rectangle whose color changes continuously along its length without repeating."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ..pixel_formats import compute_channel_max
from .masks import Box
from .palette import convert_to_luma_chroma, resample_colors

_MIN_LENGTH_FRACTION = 0.2  # of the image side
_EDGE_THRESHOLD = 14  # channel difference between adjacent pixels
_MAX_COLUMN_DIFFERENCE = 16  # mean channel difference between two columns of one bar
_MIN_ARC_LENGTH = 150  # of the bar's colors in luma-chroma space
_MAX_CANDIDATES = 24


class Colorbar(NamedTuple):
    """A detected color bar."""

    box: Box
    colors: np.ndarray  # [PALETTE_SIZE, 3], from bottom to top or from left to right

    @property
    def is_vertical(self) -> bool:
        left, top, right, bottom = self.box
        return bottom - top > right - left


def detect_colorbar(image: np.ndarray) -> Colorbar | None:
    """Return the longest vertical color bar of `image`, or else the longest horizontal one, or else None."""
    if colorbar := _detect_vertical_colorbar(image):
        return colorbar
    if colorbar := _detect_vertical_colorbar(cv2.transpose(image)):
        top, left, bottom, right = colorbar.box
        return Colorbar((left, top, right, bottom), colorbar.colors[::-1])
    return None


def _detect_vertical_colorbar(image: np.ndarray) -> Colorbar | None:
    longest, max_length = None, 0
    for x in _find_candidate_columns(image):
        for top, bottom in _find_continuous_runs(image[:, x]):
            if bottom - top <= max_length or not _is_color_ramp(image[top:bottom, x]):
                continue
            left, right = _find_horizontal_extent(image[top:bottom], x)
            if _is_bounded_strip(image[top:bottom], left, right):
                middle_third = image[top:bottom, left + (right - left) // 3 : right - (right - left) // 3]
                colors = resample_colors(np.median(middle_third, 1)[::-1])
                longest, max_length = Colorbar((left, top, right, bottom), colors), bottom - top
    return longest


def _find_candidate_columns(image: np.ndarray) -> list[int]:
    """Return the indices of the columns on both sides of long vertical edges, by decreasing edge length."""
    height, width = image.shape[:2]
    edges = (compute_channel_max(cv2.absdiff(image[:, 1:], image[:, :-1])) > _EDGE_THRESHOLD).view(np.uint8)
    lengths = cv2.erode(edges, np.ones((max(height // 24, 3), 1), np.uint8)).sum(0, dtype=int)
    long_edges = [x for x in np.argsort(-lengths, kind="stable") if lengths[x] >= _MIN_LENGTH_FRACTION * height / 2]
    distance = max(width // 160, 1)
    columns = (int(x) + offset for x in long_edges for offset in (-distance, distance + 1))
    return [x for x in dict.fromkeys(columns) if 0 <= x < width][:_MAX_CANDIDATES]


def _find_continuous_runs(column: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield (top, bottom) of each long run of `column` [H, 3] without a color discontinuity, less its constant ends."""
    points, min_length = convert_to_luma_chroma(column), _MIN_LENGTH_FRACTION * len(column)
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    breaks = np.flatnonzero(steps > 10 + 1500 / len(column)) + 1
    for top, bottom in zip([0, *breaks], [*breaks, len(column)], strict=True):
        if len(run := points[top:bottom]) >= min_length:
            leading, trailing = _count_constant_prefix(run), _count_constant_prefix(run[::-1])
            if bottom - trailing - top - leading >= min_length:
                yield int(top + leading), int(bottom - trailing)


def _count_constant_prefix(points: np.ndarray) -> int:
    """Count the leading `points` that are a uniform background, which can adjoin a bar without an outline."""
    length = int(np.argmax(np.linalg.norm(points - points[0], axis=1) > 4))
    return length - 1 if length > len(points) // 16 else 0


def _find_horizontal_extent(rows: np.ndarray, x: int) -> tuple[int, int]:
    """Return (left, right) of the contiguous columns of `rows` that have the same colors as column `x`."""
    sample = rows[:: max(len(rows) // 32, 1)].astype(np.int16)
    differs = abs(sample - sample[:, x : x + 1]).max(2).mean(0) > _MAX_COLUMN_DIFFERENCE
    before, after = np.flatnonzero(differs[:x]), np.flatnonzero(differs[x:])
    return int(before[-1] + 1) if len(before) else 0, int(x + after[0]) if len(after) else len(differs)


def _is_bounded_strip(rows: np.ndarray, left: int, right: int) -> bool:
    """Return True if `rows[:, left:right]` is narrow, and has an edge or the image border on both sides."""
    height, width = rows.shape[:2]
    contrasts = (
        cv2.absdiff(rows[:, [inner, inner]], rows[:, [outer, (inner + outer) // 2]]).max((1, 2))
        for inner, outer in ((left, left - 2), (right - 1, right + 1))
        if 0 <= outer < width
    )
    is_narrow = 2 <= right - left <= min(height / 3, width / 5)
    return is_narrow and all((contrast > _EDGE_THRESHOLD).mean() > 0.6 for contrast in contrasts)


def _is_color_ramp(colors: np.ndarray) -> bool:
    """Return True if `colors` form a long curve with no dominant step and no self-intersection."""
    resized = cv2.resize(colors[None].astype(np.float32), (16, 1), interpolation=cv2.INTER_AREA)[0]
    points = convert_to_luma_chroma(resized)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    steps = np.diagonal(distances, 1)
    is_injective = distances[np.triu_indices(len(points), 3)].min() > 10
    return bool(steps.sum() > _MIN_ARC_LENGTH and is_injective and steps.max() < 0.2 * steps.sum())
