"""Estimation of a torso's midline, and resampling of the torso onto a grid aligned with it.

Lengths are in chest units, unless stated otherwise. One unit is half the width of the trunk.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from .masks import blur_masked, erode_mask, get_nearest_quantile

PIXELS_PER_UNIT = 32  # on the aligned grid

_GRID_HALF_WIDTH = 1.75  # on each side of the midline
_TILTS = np.linspace(-0.16, 0.16, 9)
_SHIFTS = np.linspace(-4, 4, 17)  # candidate corrections of Axis.center, in grid pixels
_TILT_OFFSETS = np.linspace(-0.06, 0.06, 5)  # candidate corrections of Axis.tilt
_MAX_LAG = 12
_LATERAL_SIGN = np.array([-1, 1], np.float32)[:, None, None]  # x direction of each half's columns
_MIDLINE_MARGIN = 0.3  # excluded from the symmetry score, because markers lie within it


class Axis(NamedTuple):
    """The midline and scale of a torso, in pixels."""

    center: float  # the column at half height
    tilt: float  # columns per row
    unit: float  # pixels in a chest unit
    residual: float  # mean absolute deviation of the row centers from the axis, in chest units


@dataclass(frozen=True)
class Chest:
    """A torso on the aligned grid. Each array is [2, rows, columns]: the left and right halves, midline first."""

    intensities: np.ndarray
    body: np.ndarray
    in_view: np.ndarray

    @classmethod
    def from_axis(cls, axis: Axis, intensities: np.ndarray, body: np.ndarray) -> Chest:
        """Resample [H, W] `intensities` and the mask `body` so that `axis` is vertical and central."""
        step, column_count = axis.unit / PIXELS_PER_UNIT, int(_GRID_HALF_WIDTH * PIXELS_PER_UNIT)
        left = axis.center - (column_count - 0.5) * step - axis.tilt * len(body) / 2
        matrix = np.array([[step, axis.tilt * step, left], [0, step, (step - 1) / 2]])
        size = (2 * column_count, max(round(len(body) / step), 1))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        weighted_sum, coverage, in_view = (
            _split_halves(cv2.warpAffine(image.astype(np.float32), matrix, size, flags=flags))
            for image in (np.where(body, intensities, 0), body, np.ones_like(body))
        )
        return cls(weighted_sum / np.maximum(coverage, 1e-3), coverage > 0.5, in_view > 0.5)

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """The [2, rows] distance from the midline to the first background pixel."""
        return count_leading_true(self.body) / PIXELS_PER_UNIT

    @property
    def symmetry(self) -> float:
        """The intersection over union of the two halves' masks, where both are in view."""
        left, right = (self.body & self.in_view.all(0))[..., : int(1.4 * PIXELS_PER_UNIT)]
        return int((left & right).sum()) / max(int((left | right).sum()), 1)

    def compute_gradients(self, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lateral and vertical gradients, each [2, rows, columns], after a blur of `sigma` pixels.

        The magnitude saturates, so that a lesion does not dominate a low-contrast fold.
        """
        skin = erode_mask(_join_halves(self.body), 2)
        smoothed = blur_masked(_join_halves(self.intensities), skin, sigma)
        dx, dy = (cv2.Sobel(smoothed, -1, *order) * skin for order in ((1, 0), (0, 1)))
        magnitude = cv2.magnitude(dx, dy)
        median = get_nearest_quantile(magnitude[skin][::3], 0.5) if skin.any() else 0
        weight = 1 / (magnitude + 2 * median + np.float32(1e-4))
        return _split_halves(dx * weight) * _LATERAL_SIGN, _split_halves(dy * weight)


def count_leading_true(mask: np.ndarray) -> np.ndarray:
    """Return the number of leading True values along the last axis of `mask`."""
    return np.where(mask.all(-1), mask.shape[-1], mask.argmin(-1))


def _split_halves(image: np.ndarray) -> np.ndarray:
    middle = image.shape[1] // 2
    return np.stack([image[:, :middle][:, ::-1], image[:, middle:]])


def _join_halves(halves: np.ndarray) -> np.ndarray:
    return np.hstack([halves[0, :, ::-1], halves[1]])


def fit_axis_to_outline(body: np.ndarray) -> Axis | None:
    """Fit the midline to a [H, W] `body` mask with no empty rows. Return None if it has no central trunk."""
    rows, columns = np.arange(len(body)), np.arange(body.shape[1])
    weights = body[len(body) // 2 :].sum(0)
    seed_column = int(columns @ weights / max(weights.sum(), 1))
    left, right = count_leading_true(body[:, seed_column::-1]), count_leading_true(body[:, seed_column:])
    is_on_body = body[:, seed_column]
    if is_on_body.mean() < 0.7:
        return None
    centers, half_widths = seed_column + (right - left) / 2, (left + right - 1) / 2
    unit = float(np.median(half_widths[is_on_body & (rows >= 0.45 * len(body))]))
    if unit < len(body) / 20:
        return None
    # Exclude rows that the frame truncates or that include a raised arm.
    is_usable = is_on_body & (left <= seed_column) & (right < len(columns) - seed_column) & (half_widths < 1.25 * unit)
    if is_usable.sum() < 4:
        is_usable = is_on_body
    offsets = centers[is_usable] - _TILTS[:, None] * (rows[is_usable] - len(body) / 2)
    intercepts = np.median(offsets, 1)
    residuals = abs(offsets - intercepts[:, None]).mean(1) / unit
    best_index = (residuals + 0.2 * abs(_TILTS)).argmin()
    return Axis(float(intercepts[best_index]), float(_TILTS[best_index]), unit, float(residuals[best_index]))


def refine_axis_by_symmetry(chest: Chest, axis: Axis) -> tuple[Axis, float]:
    """Find the axis near `axis` that maximizes the mirror symmetry of the gradients of `chest`.

    Unequal breasts or a mastectomy bias the axis of the outline, but not the pattern of the neck and ribs.

    Returns:
        The refined axis, and the correlation of the gradients with their reflection about it.
    """
    lateral, dy = chest.compute_gradients(1.5)
    rows, distance = np.arange(dy.shape[1]), np.arange(dy.shape[2]) / PIXELS_PER_UNIT
    is_used = (distance < 1.2) & ((distance > _MIDLINE_MARGIN) | (rows[:, None] < 0.3 * len(rows)))
    dx, dy = _join_halves(lateral * is_used * _LATERAL_SIGN), _join_halves(dy * is_used)
    gradients, mirrored = np.hstack([dx, dy]), np.hstack([-dx[:, ::-1], dy[:, ::-1]])
    padded = np.pad(mirrored, ((0, 0), (_MAX_LAG, _MAX_LAG)))
    lagged = np.lib.stride_tricks.sliding_window_view(padded, gradients.shape[1], axis=1)[:, ::-1]
    correlation = np.einsum("rc,rlc->rl", gradients, lagged) / max(np.vdot(gradients, gradients), 1e-6)

    lags = 2 * (_SHIFTS[:, None, None] + _TILT_OFFSETS[:, None] * (rows - len(rows) / 2))
    scores = correlation[rows, np.rint(lags).astype(int).clip(-_MAX_LAG, _MAX_LAG) + _MAX_LAG].sum(-1)
    prior_weight = 0.05 / np.clip(axis.residual, 0.01, 0.05)  # high for a symmetric outline, to resist lesions
    cost = prior_weight * (0.004 * _SHIFTS[:, None] ** 2 + 8 * _TILT_OFFSETS**2)
    shift_index, tilt_index = np.unravel_index((scores - cost).argmax(), scores.shape)
    center, tilt = (
        axis.center + float(_SHIFTS[shift_index]) / PIXELS_PER_UNIT * axis.unit,
        axis.tilt + float(_TILT_OFFSETS[tilt_index]),
    )
    return axis._replace(center=center, tilt=tilt), float(scores[shift_index, tilt_index])
