"""Detection of text, logos and crosshairs in a scene. Masks are [H, W] uint8, and `size` is min(H, W)."""

import cv2
import numpy as np

from ..pixel_formats import compute_channel_max
from .masks import BLACK, WHITE, Box, create_color_mask, create_square_kernel

_MAX_PALETTE_DISTANCE = 22.0
_STROKE_CONTRAST = 90  # out of 255, between adjacent pixels at a size of 120
MAX_OVERLAY_FRACTION = 0.3  # a larger detection is image texture


def detect_overlay(image: np.ndarray, intensity: np.ndarray | None, distance: np.ndarray | None) -> np.ndarray:
    """Detect the graphics that are drawn over a scene.

    Args:
        image: The scene, RGB [H, W, 3] uint8.
        intensity: [H, W] in [0, 1] from the palette, or None to use the luma.
        distance: [H, W] distance of each color from the palette, or None to detect only black and white strokes.

    Returns:
        The mask [H, W] uint8, which is empty if the detections cover 30% of the scene or more.
    """
    size = min(image.shape[:2])
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if intensity is None else cv2.convertScaleAbs(intensity, alpha=255)
    overlay = _detect_strokes(image, gray, size)
    if distance is not None:
        overlay |= _detect_off_palette_pixels(gray, distance, size)
    if overlay.any():
        overlay |= _detect_text_boxes(image, overlay, size)
    return overlay if overlay.mean() < MAX_OVERLAY_FRACTION else np.zeros_like(overlay)


def detect_cursors(overlay: np.ndarray) -> np.ndarray:
    """Return the crosshairs in the mask `overlay`. A camera moves them, so their positions do not recur."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(overlay)
    keep = np.zeros(count, np.uint8)
    for label, (left, top, width, height, _) in enumerate(stats[1:], 1):
        keep[label] = _is_crosshair(labels[top : top + height, left : left + width] == label)
    return keep[labels.astype(np.intp)]


def _detect_off_palette_pixels(gray: np.ndarray, distance: np.ndarray, size: int) -> np.ndarray:
    """Mask the colors that are far from the palette, except thin bands of blended colors on the body's contour."""
    is_outlier = distance > _MAX_PALETTE_DISTANCE
    if not is_outlier.any():
        return is_outlier.view(np.uint8)
    smoothed = cv2.medianBlur(gray, max(size // 20, 5) | 1)
    is_contour = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, create_square_kernel(max(size / 40, 5))) > 40
    is_thick = cv2.morphologyEx(is_outlier.view(np.uint8), cv2.MORPH_OPEN, create_square_kernel(max(size / 60, 5))) > 0
    return (is_outlier & ~is_contour | is_thick).view(np.uint8)


def _detect_strokes(image: np.ndarray, gray: np.ndarray, size: int) -> np.ndarray:
    """Mask thin white or black lines whose edges are sharper than heat conduction in skin allows."""
    min_contrast = max(_STROKE_CONTRAST * 120 / size, 30)
    is_edge = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, create_square_kernel(3)) > min_contrast
    kernel, strokes = create_square_kernel(max(size / 24, 5)), np.zeros_like(gray)
    for color, operation in ((WHITE, cv2.MORPH_TOPHAT), (BLACK, cv2.MORPH_BLACKHAT)):
        color_mask = create_color_mask(image, color, 60)
        if color is WHITE:  # chroma subsampling gives thin white lines the hue of their background
            color_mask |= cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) > 235
        if not (is_edge & color_mask).any():
            continue
        response = cv2.morphologyEx(gray, operation, kernel)
        seeds = is_edge & (response > min_contrast) & (color_mask > 0)
        if not seeds.any():
            continue
        candidates = (response > 0.6 * min_contrast) & (color_mask | create_color_mask(image, color, 130))
        count, labels = cv2.connectedComponents(candidates)
        areas = np.bincount(labels[candidates > 0], minlength=count)
        is_stroke = np.bincount(labels[seeds], minlength=count) > 0.15 * areas
        if color is BLACK:  # exclude narrow extensions of the background, such as the gap under an arm
            background = cv2.morphologyEx(create_color_mask(image, color, 90), cv2.MORPH_OPEN, kernel)
            is_stroke[labels[cv2.dilate(background, kernel) > 0]] = False
        is_stroke[0] = False
        strokes |= is_stroke.view(np.uint8).take(labels)
    return _filter_stroke_groups(strokes, size) if strokes.any() else strokes


def _filter_stroke_groups(strokes: np.ndarray, size: int) -> np.ndarray:
    """Keep groups of `strokes` shaped like text or a crosshair. Isolated lines and blobs can be hair or water drops."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(strokes, create_square_kernel(size / 32)))
    keep = np.zeros(count, np.uint8)
    for label, (left, top, width, height, _) in enumerate(stats[1:], 1):
        box = np.s_[top : top + height, left : left + width]
        component = (labels[box] == label) & (strokes[box] > 0)
        touches_border = min(left, top, strokes.shape[1] - left - width, strokes.shape[0] - top - height) == 0
        keep[label] = _is_text(component) or (_is_crosshair(component) and not touches_border)
    return strokes & keep[labels.astype(np.intp)]


def _is_text(component: np.ndarray) -> bool:
    """Return True if the scan lines of `component` cross several strokes on average. A line or blob gives one."""
    crossings = [
        np.count_nonzero(np.diff(mask, prepend=False) & mask) / mask.any(1).sum() for mask in (component, component.T)
    ]
    return bool(max(crossings) > 1.8 and min(crossings) > 1.1)


def _is_crosshair(component: np.ndarray) -> bool:
    """Return True if `component` is mainly one horizontal and one vertical line, as in a crosshair or a corner mark."""
    rows, columns = component.sum(1), component.sum(0)
    height, width = np.count_nonzero(rows), np.count_nonzero(columns)
    has_lines = rows.max() > 0.6 * width and columns.max() > 0.6 * height and component.sum() < 0.45 * width * height
    return bool(has_lines and max(width, height) < 2 * min(width, height))


def _detect_text_boxes(image: np.ndarray, text_mask: np.ndarray, size: int) -> np.ndarray:
    """Mask the uniform achromatic rectangles behind the text in `text_mask`."""
    boxes = np.zeros_like(text_mask)
    words = cv2.morphologyEx(text_mask, cv2.MORPH_CLOSE, create_square_kernel(size / 16))
    is_text = cv2.dilate(text_mask, create_square_kernel(3)) > 0
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(words)[2][1:]:
        word = np.s_[top : top + height, left : left + width]
        background = image[word][~is_text[word]]
        if height < size / 48 or width < 1.5 * height or len(background) < 0.1 * width * height:
            continue
        if np.ptp(color := np.median(background, 0)) > 24:
            continue
        difference = compute_channel_max(cv2.absdiff(image, np.full_like(image, color)))
        if (difference[word] < 12).sum() > 0.6 * len(background):
            difference[is_text] = 0
            boxes[_expand_text_box((left, top, left + width, top + height), difference)] = 1
    return boxes


def _expand_text_box(box: Box, difference: np.ndarray) -> tuple[slice, slice]:
    """Expand `box` to the edges in `difference` [H, W] from its fill color. Return empty slices if there are none."""
    left, top, right, bottom = box
    rows = np.quantile(difference[:, left:right], 0.6, axis=1)
    columns = np.quantile(difference[top:bottom], 0.6, axis=0)
    above, below = (_find_edge_distance(profile[: bottom - top + 4]) for profile in (rows[:top][::-1], rows[bottom:]))
    if not (above or below):
        return np.s_[:0, :0]
    limit = len(columns) if above and below else 2 * (bottom - top)
    before, after = (_find_edge_distance(profile[:limit]) for profile in (columns[:left][::-1], columns[right:]))
    # A side without an edge adjoins a background of the same color, and gets the larger vertical padding.
    above, below, before, after = (padding or max(above, below) for padding in (above, below, before, after))
    return np.s_[max(top - above, 0) : bottom + below, max(left - before, 0) : right + after]


def _find_edge_distance(profile: np.ndarray) -> int:
    """Return the 1-based position of the first change in the 1-D `profile` if it is a step, and otherwise 0."""
    if len(changed := np.flatnonzero(profile >= 12)) == 0:
        return 0
    index = int(changed[0])
    step = profile[index : index + 2].max() - profile[max(index - 2, 0) : index].min(initial=12)
    return index + 1 if step > 14 else 0
