"""Images of whole frames, for outlining regions and for checking them."""

import io

import cv2
import numpy as np
from PIL import Image

from ..cohort.regions.intensities import average_frames, get_valid_mask
from ..cohort.regions.masks import box_to_slices, get_bounding_box
from .named_regions import NamedRegions

_OUTLINE_OVERSAMPLING = 4
_OUTLINE_TOLERANCE = 0.002  # of the frame's longer side, so that there are few enough vertices to edit


def render_frame(regions: NamedRegions) -> np.ndarray:
    """Return the mean frame of `regions` as uint8 RGB [H, W, 3]. Temperatures span the inferno palette."""
    frame = average_frames(regions.frames)
    if frame.shape[-1] == 3:
        return np.rint(255 * np.nan_to_num(frame)).astype(np.uint8)
    is_valid = get_valid_mask(frame)
    low, high = np.percentile(frame[is_valid], (1, 99.9)) if is_valid.any() else (0, 1)
    levels = np.where(is_valid, 32 + 223 * ((frame[..., 0] - low) / max(high - low, 1e-3)).clip(0, 1), 0)
    return np.ascontiguousarray(cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1])


def encode_image(pixels: np.ndarray, image_format: str) -> bytes:
    """Encode uint8 RGB `pixels` in Pillow's `image_format`."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, quality=90, compress_level=1)
    return buffer.getvalue()


def trace_outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Return a simplified [N, 2] polygon (x, y) along the outer pixel edges of each component of a [H, W] `mask`."""
    if not mask.any():
        return []
    factor = _OUTLINE_OVERSAMPLING  # OpenCV's contours pass through pixel centers, which would shrink the region
    box = get_bounding_box(mask)
    enlarged = mask[box_to_slices(box)].view(np.uint8).repeat(factor, 0).repeat(factor, 1)
    contours, _ = cv2.findContours(enlarged, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    tolerance = factor * max(_OUTLINE_TOLERANCE * max(mask.shape), 0.75)
    polygons = [cv2.approxPolyDP(contour, tolerance, True).reshape(-1, 2) for contour in contours]
    return [(polygon + 0.5) / factor + box[:2] for polygon in polygons if len(polygon) > 2]
