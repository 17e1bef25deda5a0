"""A small image of a sample's whole frame with the outline of its region, for checking the region by eye."""

import cv2
import numpy as np

from ..regions.intensities import get_valid_mask, to_intensities
from ..regions.masks import resize_image, subsample
from .masked_frames import MaskedFrames

_MAX_SIDE = 224  # pixels
_JPEG_QUALITY = 70
_PERCENTILES = (1, 99.7)  # of the body's intensities, which span the gray levels from `_DARKEST_SKIN` to white
_DARKEST_SKIN = 60
_OUTLINE_TOLERANCE = 0.8  # pixels of the small image


def encode_overview(sample: MaskedFrames) -> np.ndarray:
    """Return the bytes of a grayscale JPEG of the frame of `sample` before inpainting, as a uint8 vector."""
    frame = sample.reference_frame
    is_valid, intensities = get_valid_mask(frame), to_intensities(frame)
    skin = subsample(intensities, 40)[subsample(sample.body.mask & is_valid, 40)]
    low, high = np.percentile(skin, _PERCENTILES).tolist() if skin.size else (0, 1)
    gain = (255 - _DARKEST_SKIN) / max(high - low, 1e-3)
    gray = cv2.addWeighted(intensities, gain, intensities, 0, _DARKEST_SKIN - gain * low, dtype=cv2.CV_8U)  # saturates
    resized = resize_image(gray * is_valid, _get_shape(is_valid))
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]


def trace_outline(mask: np.ndarray) -> str:
    """Return the SVG path of the outline of a [H, W] `mask`, in pixels of the full frame."""
    shape = _get_shape(mask)
    contours, _ = cv2.findContours(resize_image(mask, shape).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    scale = np.divide(mask.shape, shape)[::-1]
    polygons = ((cv2.approxPolyDP(contour, _OUTLINE_TOLERANCE, True)[:, 0] + 0.5) * scale for contour in contours)
    return "".join(f"M{' '.join(map(str, polygon.astype(int).ravel()))}Z" for polygon in polygons if len(polygon) > 2)


def _get_shape(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(max(round(side * min(_MAX_SIDE / max(mask.shape), 1)), 1) for side in mask.shape)
