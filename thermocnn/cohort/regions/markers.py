"""Detection of cold patches: areas colder than the surrounding skin, with a sharp edge, such as markers."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .intensities import is_monotonic, to_intensities
from .marker_sites import RECTANGLE_THRESHOLD, MarkerSite, PatchGeometry
from .masks import (
    create_square_kernel,
    dilate_mask,
    erode_mask,
    fill_large_components,
    get_bounding_box,
    get_nearest_quantile,
    resize_image,
)

# Lengths are fractions of the body size, the square root of its area, which is about 40 cm for a torso.
_WORKING_SIZE = 160  # body size after resizing, in pixels
_MIN_BODY_SIZE = 30  # pixels
_MIN_WIDTH, _MAX_WIDTH = 0.035, 0.3
_MAX_NIPPLE_WIDTH = 0.06
_MAX_NOTCH_ASPECT = 1.6  # height / width; a taller notch is the gap between the trunk and a lowered arm
_EDGE_RADIUS = 0.012  # half the width of a marker's edge
_HALO_RADIUS = 0.018  # the skin that a marker cools or that the lens blends with it
_DEPTH_THRESHOLDS = (0.9, 1.4, 2.0, 2.8, 3.8, 5.2, 7.0)  # °C below the surrounding skin, for contour extraction
_MIN_CONTRAST, _MIN_RECTANGLE_CONTRAST, _NIPPLE_CONTRAST_MARGIN, _HIGH_CONTRAST = 2.6, 1.3, 1.5, 5.0  # °C
_MIN_EDGE_STEP_RATIO = 0.65  # step across the weakest part of the contour, relative to the contrast


class Markers(NamedTuple):
    """The cold patches of a frame, and the markers among them."""

    mask: np.ndarray  # [H, W]: the markers, with their halo
    patch_mask: np.ndarray  # [H, W]: likewise all patches, which may be dressings or lesions
    patches: tuple[PatchGeometry, ...]
    # [6], for the confounder baseline `marker`: the number of patches, then the rectangularity, contrast, relative
    # size, x and y of the most rectangular one
    features: np.ndarray


class _Patch(NamedTuple):
    mask: np.ndarray
    contrast: float  # °C between its surround and its core
    edge_step: float  # °C across the weakest part of its contour
    rectangularity: float


def find_markers(frame: np.ndarray, body: np.ndarray, sites: Sequence[MarkerSite] | None = None) -> Markers:
    """Detect cold patches with a sharp edge, and select the markers among them.

    Args:
        frame: [H, W, C] °C or RGB. An unknown palette yields no patch.
        body: [H, W] body mask.
        sites: Only a patch that matches one of these is a marker. If None, every patch is.
    """
    size, empty_mask = np.sqrt(np.count_nonzero(body)), np.zeros_like(body)
    no_markers = Markers(empty_mask, empty_mask, (), np.zeros(6, np.float32))
    if size < _MIN_BODY_SIZE or not is_monotonic(frame, body):
        return no_markers
    intensities = to_intensities(frame)
    stride = max(round(size / _WORKING_SIZE), 1)
    shape = (body.shape[0] // stride, body.shape[1] // stride)
    inside = _fill_bottom_notches(resize_image(body, shape))
    skin_median = get_nearest_quantile(intensities[body][::7], 0.5)
    resized = resize_image(np.fmax(intensities - skin_median, -20), shape)
    inside &= resized > -20  # excludes missing data
    size /= stride

    kernel = create_square_kernel(_MAX_WIDTH * size / 2)
    depth = cv2.morphologyEx(np.where(inside, resized, np.float32(-20)), cv2.MORPH_CLOSE, kernel) - resized
    depth = np.maximum(depth, -resized - 1)  # clothing can be wider than the kernel
    gradient = cv2.morphologyEx(resized, cv2.MORPH_GRADIENT, create_square_kernel(_EDGE_RADIUS * size))
    interior = erode_mask(inside, _EDGE_RADIUS * size)
    interior[[0, -1]] = False
    patches = []
    max_depth = depth[interior].max(initial=0)
    for threshold in (value for value in _DEPTH_THRESHOLDS if value < max_depth):
        contours, _ = cv2.findContours(
            ((depth > threshold) & inside).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
        )
        candidates = (
            _classify_contour(contour, resized, gradient, interior, size)
            for contour in contours
            if len(contour) >= 3 * _MIN_WIDTH * size
        )
        patches += [patch for patch in candidates if patch]

    detected, selected = np.zeros((2, *shape), bool)
    features, geometries = [], []
    for patch in sorted(patches, key=lambda patch: -patch.edge_step):  # of nested contours, keep the sharpest
        if not (detected & patch.mask).any():
            detected |= patch.mask
            y, x = (axis.mean() / length for axis, length in zip(patch.mask.nonzero(), shape, strict=True))
            features.append((patch.rectangularity, patch.contrast, np.sqrt(patch.mask.mean()), x, y))
            geometries.append(_measure_geometry(patch, inside, size))
            if sites is None or any(site.matches(geometries[-1]) for site in sites):
                selected |= patch.mask
    if not features:
        return no_markers

    def add_halo(mask: np.ndarray) -> np.ndarray:
        return resize_image(dilate_mask(mask, _HALO_RADIUS * size) & inside, body.shape)

    patch_mask = add_halo(detected)
    mask = patch_mask if np.array_equal(selected, detected) else add_halo(selected)
    return Markers(mask, patch_mask, tuple(geometries), np.array([len(features), *max(features)], np.float32))


def _measure_geometry(patch: _Patch, body: np.ndarray, size: float) -> PatchGeometry:
    rows, columns = patch.mask.nonzero()
    first_row, last_row = rows.min(), rows.max() + 1
    center_x = np.average(np.arange(body.shape[1]), weights=(body | patch.mask)[first_row:last_row].sum(0))
    center_y = np.average(np.arange(len(body)), weights=body.sum(1))
    x, y, side = (np.array([columns.mean() - center_x, rows.mean() - center_y, np.sqrt(len(rows))]) / size).tolist()
    return PatchGeometry(x, y, side, patch.rectangularity)


def _fill_bottom_notches(body: np.ndarray) -> np.ndarray:
    """Fill the holes in `body`, and the notches that room-temperature markers leave in its bottom edge."""
    bottom = get_bounding_box(body)[3]
    closed = np.pad(body, ((0, 1), (0, 0)))
    closed[bottom] = True
    filled = fill_large_components(closed, 0)[:-1]
    filled[bottom:] = False
    _, labels, stats, _ = cv2.connectedComponentsWithStats((filled & ~body).view(np.uint8))
    for label, (_, top, width, height, _) in enumerate(stats[1:], 1):
        if top + height == bottom and height > _MAX_NOTCH_ASPECT * width:
            filled[labels == label] = False
    return filled


def _classify_contour(
    contour: np.ndarray, intensities: np.ndarray, gradient: np.ndarray, skin: np.ndarray, size: float
) -> _Patch | None:
    """Return the patch inside `contour`, or None if it is skin. `gradient` is the local range of `intensities`."""
    x, y = contour[:, 0].T
    is_on_skin = skin[y, x]
    if np.count_nonzero(is_on_skin) < 0.3 * len(contour):
        return None
    width, length = sorted(cv2.minAreaRect(contour)[1])
    if width + 1 < _MIN_WIDTH * size:
        return None
    rectangularity = cv2.contourArea(contour) / max(width * length, 1)
    # Skin has no straight edges, so a rectangle needs less contrast. A nipple-sized patch needs more.
    min_contrast = _MIN_RECTANGLE_CONTRAST if rectangularity >= RECTANGLE_THRESHOLD else _MIN_CONTRAST
    if width + 1 < _MAX_NIPPLE_WIDTH * size:
        min_contrast += _NIPPLE_CONTRAST_MARGIN
    edge_step = get_nearest_quantile(gradient[y, x][is_on_skin], 0.15)
    if edge_step < _MIN_EDGE_STEP_RATIO * min_contrast:
        return None
    mask = cv2.drawContours(np.zeros(intensities.shape, np.uint8), [contour], 0, 1, cv2.FILLED).view(bool)
    surround = dilate_mask(mask, max(2 * _EDGE_RADIUS * size, 2)) & skin & ~dilate_mask(mask, _EDGE_RADIUS * size / 2)
    if not surround.any():
        return None
    contrast = get_nearest_quantile(intensities[surround], 0.5) - get_nearest_quantile(intensities[mask], 0.25)
    has_sharp_edge = edge_step >= _MIN_EDGE_STEP_RATIO * min(contrast, _HIGH_CONTRAST)
    return _Patch(mask, contrast, edge_step, rectangularity) if contrast >= min_contrast and has_sharp_edge else None
