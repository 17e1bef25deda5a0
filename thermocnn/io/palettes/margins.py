"""Detection of uniform areas around a scene: the margin of a plot, or the filled background of a segmented image."""

import cv2
import numpy as np

from .masks import Box, create_color_mask, create_square_kernel


def get_border_pixels(image: np.ndarray) -> np.ndarray:
    """Concatenate the first and last rows and columns of `image` [H, W, ...] to [2·(H + W), ...]."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def detect_border_color(image: np.ndarray, min_fraction: float) -> np.ndarray | None:
    """Return the achromatic color [3] of at least `min_fraction` of the border pixels of `image`, or None."""
    border = get_border_pixels(image)
    achromatic = border[np.ptp(border, axis=1) <= 6]
    if len(achromatic) < min_fraction * len(border):
        return None
    color = np.full(3, np.bincount(achromatic[:, 1]).argmax())
    return color if create_color_mask(border[None], color, 3).mean() >= min_fraction else None


def detect_scene_box(image: np.ndarray, margin_color: np.ndarray) -> Box | None:
    """Return the rectangle that `margin_color` [3] encloses in `image`, or None if that area is not rectangular."""
    foreground = 1 - create_color_mask(image, margin_color, 12 if margin_color[0] > 128 else 5)
    kernel = create_square_kernel(max(min(foreground.shape) // 48, 3))  # removes ticks, text and JPEG ringing
    opened = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, kernel)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    left, top, width, height = cv2.boundingRect(max(contours, key=cv2.contourArea))
    if not 0.2 * foreground.size < width * height < foreground.size:
        return None
    # Each side may be up to 30% margin-colored, because the hot end of a palette can be white.
    inner = foreground[top + 2 : top + height - 2, left + 2 : left + width - 2]
    if inner.size == 0 or min(side.mean() for side in (inner[0], inner[-1], inner[:, 0], inner[:, -1])) < 0.7:
        return None
    return _refine_box(image, (left, top, left + width, top + height), margin_color)


def _refine_box(image: np.ndarray, box: Box, margin_color: np.ndarray) -> Box:
    """Shrink `box` past the low-contrast rows and columns that JPEG color bleeding adds."""
    left, top, right, bottom = box
    contrast = abs(image[top:bottom, left:right, 1].astype(np.int16) - margin_color[1])
    rows, columns = contrast.mean(1), contrast.mean(0)
    top_inset, bottom_inset, left_inset, right_inset = (
        int(np.argmax(profile[:16] >= 0.5 * profile[:16].max()))
        for profile in (rows, rows[::-1], columns, columns[::-1])
    )
    return left + left_inset, top + top_inset, right - right_inset, bottom - bottom_inset


def create_background_mask(image: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return [H, W] bool, True for the pixels of `color` [3] that are connected to the border of `image`."""
    padded = cv2.copyMakeBorder(create_color_mask(image, color), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    cv2.floodFill(padded, None, (0, 0), 2)
    return padded[1:-1, 1:-1] == 2
