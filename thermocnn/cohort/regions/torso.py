"""Geometric localization of the breasts in a frontal torso, from the midline, armpits and inframammary folds.

Lengths are in chest units, unless stated otherwise. One unit is half the width of the trunk.
"""

from typing import NamedTuple

import numpy as np

from .chest import PIXELS_PER_UNIT, Axis, Chest, count_leading_true, fit_axis_to_outline, refine_axis_by_symmetry
from .folds import Folds, find_folds
from .inpainting import inpaint_markers
from .intensities import is_monotonic, to_intensities
from .markers import Markers
from .masks import blur_masked, erode_mask, fill_large_components, get_bounding_box, get_nearest_quantile, resize_image

_WORKING_SIZE = 90  # square root of the body's area after resizing, in pixels
_MIN_BODY_SIZE = 15  # square root of the body's area, in pixels
_BREAST_HEIGHT = 0.86  # typical, measured from the fold
_ARMPIT_TO_BREAST = 0.2  # typical distance to the top of the breast
_SHOULDER_TO_ARMPIT = 0.6  # used if a lowered arm occludes the armpit
_BOTTOM_MARGIN, _SIDE_MARGIN = 0.06, 0.03
_NEUTRAL_NECK_ASYMMETRY = 0.15  # difference of the neck's half-widths that adds 0 to the frontal score
_MAX_CLOSE_UP_HEIGHT = 2.6  # below it, the neck may be out of view; lateral views exceed it
_MAX_BODY_HEIGHT = 4.6  # with both arms lowered; a foot exceeds it
_MIN_SIDE_VIEW_SCORE = 1.0  # log-odds; excluding a frontal view costs more than keeping a flagged side view
_MIN_RELIABLE_SCORE, _CONFIDENCE_SCALE = 2.0, 8.0  # of the frontal score


class Torso(NamedTuple):
    """The extent of the breasts, in pixels from the top left corner of the frame, and the evidence for it."""

    midline: float  # at the height of the breasts
    half_width: float  # from the midline to the lateral edge of the breasts
    top: float
    bottom: float
    has_arms: bool
    frontal_score: float  # about 9 for a typical frontal view, and lower after surgery or in another pose
    fold_score: float  # of the stronger inframammary fold, at most 1
    is_side_view: bool

    @property
    def is_reliable(self) -> bool:
        """Whether the frame fits the model of a frontal torso."""
        return self.frontal_score >= _MIN_RELIABLE_SCORE

    @property
    def confidence(self) -> float:
        """`frontal_score` mapped to 0…1, and at least 0.5 if `is_reliable`. It ranks, and is no probability."""
        return float(0.5 + 0.5 * np.tanh((self.frontal_score - _MIN_RELIABLE_SCORE) / _CONFIDENCE_SCALE))


class _LoweredArm(NamedTuple):
    shoulder: float  # y coordinate
    trunk: float  # the distance from the midline at which the trunk ends and the arm begins


def find_torso(frame: np.ndarray, body: np.ndarray, markers: Markers | None = None) -> Torso | None:
    """Locate the breasts in a frontal torso.

    Args:
        frame: [H, W, C], °C or RGB.
        body: [H, W] body mask.
        markers: The cold patches that `frame` still contains. All are inpainted in a copy, as they hide the folds.

    Returns:
        The extent of the breasts, or None if `frame` has no upright trunk or has an unknown palette.
    """
    if not is_monotonic(frame, body):
        return None
    if markers:
        frame, body = inpaint_markers(frame[None], markers.patch_mask, body)[0], body | markers.patch_mask
    size = np.sqrt(np.count_nonzero(body))
    if size < _MIN_BODY_SIZE:
        return None
    shape = tuple(max(round(side * _WORKING_SIZE / size), 1) for side in body.shape)
    coverage = resize_image(body.astype(np.float32), shape)
    resized = resize_image(np.where(body, to_intensities(frame), np.float32(0)), shape) / np.maximum(coverage, 1e-3)
    mask = fill_large_components(coverage > 0.5, min_area_ratio=1)
    _, first_row, _, last_row = get_bounding_box(mask)
    torso = _fit_torso(resized[first_row:last_row], mask[first_row:last_row]) if last_row > first_row else None
    if torso is None:
        return None
    x_scale, y_scale = body.shape[1] / shape[1], body.shape[0] / shape[0]
    top, bottom = ((first_row + row) * y_scale for row in (torso.top, torso.bottom))
    return torso._replace(
        midline=torso.midline * x_scale, half_width=torso.half_width * x_scale, top=top, bottom=bottom
    )


def _fit_torso(intensities: np.ndarray, body: np.ndarray) -> Torso | None:
    axis = fit_axis_to_outline(body)
    if axis is None:
        return None
    chest = Chest.from_axis(axis, intensities, body)
    arms = [_find_lowered_arm(chest, side) for side in (0, 1)]
    shoulders = [arm.shoulder * axis.unit for arm in arms if arm]  # in pixels, as `axis` is refitted
    has_neck, has_gap = bool(shoulders) and _has_neck(chest), _has_gap_beside_trunk(body)
    if shoulders:
        body = _remove_arms(body, axis, arms)
        axis = fit_axis_to_outline(body)
        if axis is None:
            return None
        chest = Chest.from_axis(axis, intensities, body)
    refined_axis, correlation = refine_axis_by_symmetry(chest, axis)
    if refined_axis != axis:
        axis, chest = refined_axis, Chest.from_axis(refined_axis, intensities, body)

    armpit, arm_extents = _find_armpits(chest)
    if shoulders:
        armpit = min(shoulders) / axis.unit + _SHOULDER_TO_ARMPIT
    folds = find_folds(chest, armpit)
    # Evidence in [0, 1] for two arms: raised, or lowered beside a neck, which a close-up may exclude.
    is_close_up = any(arms) and len(body) < _MAX_CLOSE_UP_HEIGHT * axis.unit
    arm_score = 1 if has_neck else 0.5 if is_close_up else min(min(arm_extents) / 0.25, 1)
    frontal_score = _compute_frontal_score(chest, axis, armpit, folds, correlation, arm_score)
    if all(arms) and (not has_neck or len(body) > _MAX_BODY_HEIGHT * axis.unit):  # any rounded outline has shoulders
        frontal_score = min(frontal_score, -1)
    is_side_view = (
        frontal_score < 0
        and not (has_gap or _has_neck(chest))  # an undetected lowered arm displaces the axis onto a breast
        and _compute_side_view_score(chest, axis, folds, correlation, arm_score) > _MIN_SIDE_VIEW_SCORE
    )

    top = 0.3 * (armpit + _ARMPIT_TO_BREAST) + 0.7 * (folds.lower - _BREAST_HEIGHT)
    widths = chest.widths[:, max(int((top + 0.2) * PIXELS_PER_UNIT), 0) : int(folds.lowest * PIXELS_PER_UNIT) + 1]
    if not widths.size:
        return None
    side_widths = [get_nearest_quantile(side, 0.85) for side in widths]
    half_width = max(np.mean(side_widths) + _SIDE_MARGIN, *side_widths)
    midline = axis.center + 0.5 + axis.tilt * ((top + folds.lower) / 2 * axis.unit - len(body) / 2)
    return Torso(
        midline=midline,
        half_width=half_width * axis.unit,
        top=top * axis.unit,
        bottom=max(folds.lower + _BOTTOM_MARGIN, folds.lowest + _BOTTOM_MARGIN / 2) * axis.unit,
        has_arms=arm_score > 0.5,
        frontal_score=float(frontal_score),
        fold_score=folds.max_score,
        is_side_view=bool(is_side_view),
    )


def _has_gap_beside_trunk(body: np.ndarray) -> bool:
    """Return True if background separates the trunk from a lowered arm in most of the lowest third of `body`."""
    lower = np.pad(body[2 * len(body) // 3 :], ((0, 0), (1, 0)))
    run_counts = (lower[:, 1:] & ~lower[:, :-1]).sum(1)
    return bool((run_counts > 1).mean() > 0.5)


def _compute_side_view_score(chest: Chest, axis: Axis, folds: Folds, correlation: float, arm_score: float) -> float:
    """Return the log-odds of a side view, which has a breast across the trunk's axis and no shoulders beside it.

    The weights are a logistic regression on DMR-IR's even-numbered patients: their side views against their frontal
    views with simulated mastectomies, retractions, lowered arms and tilts.
    """
    upper_widths = chest.widths[:, : max(chest.widths.shape[1] // 3, 1)]
    return (
        6.4
        + 12 * (folds.central_score - folds.score)
        - 8 * min(upper_widths.max(), 1.5)
        + 5.1 * min(upper_widths[:, :4].mean(1).min(), 1)  # a frontal view narrows to the neck
        - 7.3 * correlation
        + 43 * min(axis.residual, 0.15)
        - 1.2 * arm_score
    )


def _compute_frontal_score(
    chest: Chest, axis: Axis, armpit: float, folds: Folds, correlation: float, arm_score: float
) -> float:
    """Return a score that is negative for an atypical view. It sums several cues, as disease can remove any one."""
    above = chest.widths[:, : max(int((armpit - 0.2) * PIXELS_PER_UNIT), 1)]
    neck = above[:, above.max(0) < 0.7]
    neck_asymmetry = abs(neck[0] - neck[1]).mean() if neck.size else _NEUTRAL_NECK_ASYMMETRY
    return (
        22 * (max(folds.score, arm_score * (correlation - 0.05)) - 0.34)  # folds, or symmetry if flat
        + 12 * (chest.symmetry - 0.9)
        + 4.5 * (arm_score - 0.45)
        - 28 * max(abs(axis.tilt) - 0.03, 0)
        - 10 * min(folds.height_difference, 0.1)
        - 12 * (neck_asymmetry - _NEUTRAL_NECK_ASYMMETRY)
    )


def _find_lowered_arm(chest: Chest, side: int) -> _LoweredArm | None:
    """Return the lowered arm in half `side` of `chest`, or None if it is raised or the shoulder is out of view."""
    intensities, body = chest.intensities[side], chest.body[side]
    extent = (body * np.arange(1, body.shape[1] + 1)).max(1)
    median_extent = get_nearest_quantile(extent[len(extent) // 3 :], 0.5)
    shoulder = int((extent > 0.7 * min(median_extent, 1.3 * PIXELS_PER_UNIT)).argmax())
    upper, lower = (
        np.s_[shoulder : shoulder + PIXELS_PER_UNIT // 2],
        np.s_[shoulder + 2 * PIXELS_PER_UNIT // 3 : shoulder + 3 * PIXELS_PER_UNIT // 2],
    )
    if (
        not extent[lower].size
        or extent[0] > 0.8 * median_extent
        or extent[upper].max() > get_nearest_quantile(extent[lower], 0.5) + 2
    ):
        return None
    trunk = count_leading_true(body[lower])
    is_separated = trunk < extent[lower] - 3
    if is_separated.mean() > 0.2:
        return _LoweredArm(
            shoulder / PIXELS_PER_UNIT, (get_nearest_quantile(trunk[is_separated], 0.9) + 1) / PIXELS_PER_UNIT
        )
    # The contact between arm and trunk is a vertical ridge: warm, or cold if there is a narrow gap.
    skin = erode_mask(body, 2)
    ridge_response = abs((blur_masked(intensities, skin, 0.8) - blur_masked(intensities, skin, 2.5))[lower].mean(0))
    width = get_nearest_quantile(extent[lower], 0.5)
    columns = np.arange(int(0.62 * width), int(0.85 * width) + 1)
    return _LoweredArm(shoulder / PIXELS_PER_UNIT, (columns[ridge_response[columns].argmax()] + 0.5) / PIXELS_PER_UNIT)


def _has_neck(chest: Chest) -> bool:
    """Return True if a narrow segment on the midline lies directly above the shoulders."""
    widths = chest.widths
    shoulders = int((widths.min(0) > 0.7).argmax())
    above = widths[:, max(shoulders - PIXELS_PER_UNIT // 3, 0) : shoulders]
    is_narrow = (above.min(0) > 0.12) & (above.max(0) < 0.5) & (np.ptp(above, axis=0) < 0.2)
    return bool(is_narrow.any())


def _remove_arms(body: np.ndarray, axis: Axis, arms: list[_LoweredArm | None]) -> np.ndarray:
    rows, columns = np.indices(body.shape)
    x = (columns - axis.center - axis.tilt * (rows - len(body) / 2)) / axis.unit
    left, right = (arm.trunk if arm else np.inf for arm in arms)
    return body & (x > -left) & (x < right)


def _find_armpits(chest: Chest) -> tuple[float, list[float]]:
    """Return the y coordinate of the armpits, and the lateral extent of each raised arm beyond the trunk."""
    heights, arm_extents = [], []
    for widths in np.minimum(chest.widths, 1.5):
        upper = widths[: max(int(0.55 * len(widths)), 1)]
        widest_row = int(np.flatnonzero(upper == upper.max())[-1])
        # Below the arm's widest row, find the corner at which the outline becomes vertical.
        below = widths[widest_row : widest_row + int(1.1 * PIXELS_PER_UNIT)]
        corner_row = int((below + 0.3 * np.arange(len(below)) / PIXELS_PER_UNIT).argmin())
        heights.append((widest_row + corner_row) / PIXELS_PER_UNIT)
        arm_extents.append(float(below[0] - below[corner_row]))
    return float(np.average(heights, weights=np.minimum(arm_extents, 0.2) + 1e-3)), arm_extents
