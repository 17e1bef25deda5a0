"""Rule-based segmentation of the body from the background, hot objects, margins and missing data."""

from typing import NamedTuple

import cv2
import numpy as np

from ...io.pixel_formats import compute_channel_max
from .intensities import BLACK_THRESHOLD, get_valid_mask, is_monotonic, to_intensities
from .margins import is_rectangle, remove_margins
from .masks import (
    blur_masked,
    box_to_slices,
    create_square_kernel,
    dilate_mask,
    erode_mask,
    fill_large_components,
    get_bounding_box,
    get_nearest_quantile,
    subsample,
)

# Temperatures and contrasts are in °C. The contrast is the median of the skin minus that of the background.
_HOT_THRESHOLD_RANGE = (38.5, 43.0)  # limits of the temperature above which a pixel belongs to a hot object
_HOT_OFFSET = 6.0  # that temperature, relative to the skin's median
_MIN_CONTRAST, _MEDIUM_CONTRAST, _HIGH_CONTRAST = 1.5, 3.5, 4.5
_MIN_EDGE_STEP = 1.3  # across 85 % of the outline, if the contrast is below _HIGH_CONTRAST
_MIN_EXTREMITY_STEP = 1.0  # by which cool fingers or toes exceed the background
_MAX_ROOM_TEMPERATURE = 28.0
_MIN_EDGE_STEP_RATIO = 0.5  # median step across the outline, relative to the contrast
_MIN_SEPARATION = 4.0  # the contrast, relative to the mean interquartile range of both classes
_MAX_BACKGROUND_GRADIENT_RATIO = 0.45  # median gradient of the background, relative to that of the skin
_MIN_IMAGE_SIDE = 32  # pixels; in a smaller image, a dark background is indistinguishable from dark skin
_MIN_AREA_FRACTION = 0.02  # of the frame


class Body(NamedTuple):
    """The result of body segmentation."""

    mask: np.ndarray  # [H, W]
    is_found: bool  # if False, `mask` is the whole scene


def find_scene(frame: np.ndarray) -> np.ndarray:
    """Return the [H, W] mask of a [H, W, C] `frame` without its missing data and, if it is RGB, its margins."""
    return remove_margins(frame, get_valid_mask(frame)) if frame.shape[-1] == 3 else get_valid_mask(frame)


def find_body(frame: np.ndarray) -> Body:
    """Segment the body in a [H, W, C] `frame` of °C or RGB, in which NaN marks masked pixels."""
    scene = find_scene(frame)
    if not scene.any():
        return Body(scene, False)
    is_premasked = not is_rectangle(scene)
    if frame.shape[-1] == 1:
        mask = _segment_temperatures(frame[..., 0], scene, is_premasked)
    elif min(scene.shape) < _MIN_IMAGE_SIDE:
        mask = None
    elif is_monotonic(frame, scene):
        intensities = to_intensities(frame)
        mask = _segment_grayscale(intensities, scene, is_premasked)
        if mask is not None and _is_oversegmented(intensities, scene, mask):  # cool skin is dark in a narrow range
            mask = None
    else:
        mask = fill_large_components(scene & (compute_channel_max(frame) > BLACK_THRESHOLD))
        mask = None if is_rectangle(mask) else mask
    return Body(scene, is_premasked) if mask is None else Body(mask & scene, True)


def _segment_temperatures(celsius: np.ndarray, scene: np.ndarray, is_premasked: bool) -> np.ndarray | None:
    subsampled = subsample(celsius)
    skin = subsampled[(subsampled > _MAX_ROOM_TEMPERATURE) & (subsampled < _HOT_THRESHOLD_RANGE[0])]
    skin_median = get_nearest_quantile(skin[::5], 0.5) if skin.size else np.inf
    hot_mask = scene & (celsius > np.clip(skin_median + _HOT_OFFSET, *_HOT_THRESHOLD_RANGE))
    if hot_mask.any():
        mask = _segment_excluding(hot_mask, celsius, scene, is_premasked, is_celsius=True)
        if mask is not None:
            return mask
        # A large area of one constant is a fill value, such as 255.
        if np.ptp(celsius[hot_mask]) == 0 and hot_mask.mean() > _MIN_AREA_FRACTION and skin.size:
            return scene & ~hot_mask
    return _segment_foreground(celsius, scene, is_premasked, is_celsius=True)


def _segment_grayscale(intensities: np.ndarray, scene: np.ndarray, is_premasked: bool) -> np.ndarray | None:
    """Segment a grayscale image. A bright object is excluded if it is off-center and a larger one is central."""
    brightest = _segment_foreground(intensities, scene, is_premasked, is_celsius=False)
    center = _get_central_slices(scene)
    if brightest is None or brightest[center].mean() > 0.1:
        return brightest
    alternative = _segment_excluding(brightest, intensities, scene, is_premasked, is_celsius=False)
    if alternative is None or alternative[center].mean() < 0.6 or alternative.sum() < brightest.sum():
        return brightest
    contrast = np.median(intensities[brightest]) - np.median(intensities[alternative])
    return alternative if contrast > _HIGH_CONTRAST else None


def _segment_excluding(
    hot_mask: np.ndarray, intensities: np.ndarray, scene: np.ndarray, is_premasked: bool, is_celsius: bool
) -> np.ndarray | None:
    halo = dilate_mask(hot_mask, 0.01 * min(hot_mask.shape))  # the blurred edge of a hot object has skin temperatures
    return _segment_foreground(intensities, scene & ~halo, is_premasked, is_celsius)


def _segment_foreground(
    intensities: np.ndarray, scene: np.ndarray, is_premasked: bool, is_celsius: bool
) -> np.ndarray | None:
    """Return the mask of the pixels warmer than the background, or None if `scene` has no background."""
    subsampled, subsampled_scene = subsample(intensities), subsample(scene)
    values = np.sort(subsampled[subsampled_scene])
    if not values.size:
        return None
    threshold = _compute_otsu_threshold(values)
    cold, warm = np.split(values, [np.searchsorted(values, threshold, "right")])
    if min(len(cold), len(warm)) <= _MIN_AREA_FRACTION * len(values) / 2:
        return None
    (cold_low, background, cold_high), (warm_low, skin, warm_high) = (
        group[np.arange(1, 4) * len(group) // 4] for group in (cold, warm)
    )
    contrast = skin - background
    is_separated = contrast >= _MIN_SEPARATION * (cold_high - cold_low + warm_high - warm_low) / 2
    has_sharp_edge = (
        _measure_edge_step(subsampled, subsampled_scene, subsampled > threshold, 0.5) >= _MIN_EDGE_STEP_RATIO * contrast
    )
    if is_premasked:  # stricter, so that cold toes in a premasked file are kept
        has_background = (
            contrast >= _MEDIUM_CONTRAST and is_separated and has_sharp_edge and len(cold) > 0.1 * len(values)
        )
    else:
        has_cold_background = is_celsius and contrast >= _MEDIUM_CONTRAST and background <= _MAX_ROOM_TEMPERATURE
        has_background = has_cold_background or (contrast >= _MIN_CONTRAST and has_sharp_edge)
    if not has_background:
        return None
    # Closer to the background than Otsu's threshold, which would remove cold skin. Markers do not affect it.
    edge_threshold = min(
        background + 0.5 * contrast, max(background + 0.35 * contrast, cold_high + 2 * (cold_high - cold_low))
    )
    mask = _remove_outlier_components(intensities, fill_large_components(scene & (intensities > edge_threshold)))
    # At low contrast, a weak edge indicates that the outline crosses cool skin.
    if (
        contrast < _HIGH_CONTRAST
        and _measure_edge_step(subsampled, subsampled_scene, subsample(mask), 0.15) < _MIN_EDGE_STEP
    ):
        return None
    if not has_sharp_edge and _is_oversegmented(intensities, scene, mask):
        return None
    if is_celsius and not is_premasked:
        mask = _add_cool_extremities(
            intensities, scene, mask, background + max(_MIN_EXTREMITY_STEP, cold_high - cold_low)
        )
    return mask if (scene & ~mask).mean() > _MIN_AREA_FRACTION / 2 else None


def _add_cool_extremities(celsius: np.ndarray, scene: np.ndarray, body: np.ndarray, threshold: float) -> np.ndarray:
    """Add to `body` the adjoining parts above `threshold` that have a sharp outline, such as cool fingers.

    The blurred edge of the body is too thin to count, and its glow on a wall has no sharp outline.
    """
    radius = max(0.008 * min(body.shape), 1)
    near_body = dilate_mask(body, radius)
    is_warm = scene & (celsius > threshold)
    cores = erode_mask(is_warm & ~near_body, 1)
    if not cores.any():
        return body
    is_adjoining = dilate_mask(near_body, 1)
    _, labels = cv2.connectedComponents((is_warm & ~near_body).view(np.uint8))
    candidate_labels = np.intersect1d(labels[cores], labels[is_adjoining & is_warm & ~near_body])
    if not candidate_labels.size:
        return body
    filled = np.where(scene, celsius, np.float32(threshold))
    gradient = cv2.morphologyEx(filled, cv2.MORPH_GRADIENT, create_square_kernel(2 * radius))
    is_outline = is_warm & ~erode_mask(is_warm, 1) & ~is_adjoining
    outline_steps, outline_labels = gradient[is_outline], labels[is_outline]
    extremities = np.zeros_like(body)
    for label in candidate_labels:
        steps = outline_steps[outline_labels == label]
        if steps.size and get_nearest_quantile(steps, 0.15) >= _MIN_EDGE_STEP:
            extremities |= labels == label
    if not extremities.any():
        return body
    return body | (is_warm & dilate_mask(extremities, radius + 1))  # the dilation closes the gap to `body`


def _is_oversegmented(intensities: np.ndarray, scene: np.ndarray, body: np.ndarray) -> bool:
    """Return True if `body` is only the warmer part of a frame full of skin: the rest is central and textured."""
    if body[_get_central_slices(scene)].mean() > 0.93:
        return False
    intensities, scene, body = subsample(intensities), subsample(scene), subsample(body)
    smoothed = blur_masked(intensities, scene, 1)
    gradient = cv2.magnitude(cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1))
    outside, inside = (gradient[erode_mask(mask & scene, 3)] for mask in (~body, body))
    return bool(outside.size and inside.size) and (
        get_nearest_quantile(outside, 0.5) > _MAX_BACKGROUND_GRADIENT_RATIO * get_nearest_quantile(inside, 0.5)
    )


def _get_central_slices(scene: np.ndarray) -> tuple[slice, slice]:
    """Return the slices of the central 50 % of the width and 60 % of the height of `scene`."""
    left, top, right, bottom = get_bounding_box(scene)
    x_margin, y_margin = (right - left) // 4, (bottom - top) // 5
    return box_to_slices((left + x_margin, top + y_margin, right - x_margin, bottom - y_margin))


def _compute_otsu_threshold(values: np.ndarray) -> float:
    """Return Otsu's threshold of sorted `values`. The bins follow their range, so an offset shifts it equally."""
    low, high = values[len(values) // 500], values[-1 - len(values) // 500]
    step = max(high - low, 1e-6) / 255
    threshold, _ = cv2.threshold(((values - low) / step).clip(0, 255).astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    return float(low + (threshold + 1) * step)


def _measure_edge_step(intensities: np.ndarray, scene: np.ndarray, mask: np.ndarray, fraction: float) -> float:
    """Return the `fraction` quantile of the morphological gradient along the outline of `mask`."""
    radius = 0.02 * min(intensities.shape)
    outline = mask & ~erode_mask(np.ascontiguousarray(mask), 1) & erode_mask(scene, radius)
    gradient = cv2.morphologyEx(
        np.where(scene, intensities, np.float32(0)), cv2.MORPH_GRADIENT, create_square_kernel(radius)
    )
    return get_nearest_quantile(gradient[outline], fraction) if outline.any() else 0.0


def _remove_outlier_components(intensities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Remove the components of `mask`, such as a radiator, whose median is far from that of the most central one."""
    # Counting contours is ten times faster than labeling. `mask` has no holes, so each component has one contour.
    if len(cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]) <= 1:
        return mask
    label_count, labels, _, centroids = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    medians = np.array([np.nanmedian(intensities[labels == label]) for label in range(1, label_count)])
    central_index = np.linalg.norm(centroids[1:] / mask.shape[::-1] - 0.5, axis=1).argmin()
    return np.r_[False, abs(medians - medians[central_index]) < _MEDIUM_CONTRAST][labels]
