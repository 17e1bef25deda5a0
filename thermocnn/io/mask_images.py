"""Reading of region masks: binary or colored images, label maps, cut-outs and arrays."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import UserError
from .file_utils import read_bytes, wrap_read_errors
from .formats import decode_file
from .pixel_formats import compute_channel_max
from .radiometry import CalibrationOverrides
from .thermogram import Rendering

_JPEG_TOLERANCE = 0.1  # of full scale; above JPEG's compression noise
_MIN_BACKGROUND_FRACTION = 0.02  # of the pixels; a rarer color belongs to a cut-out that fills the frame
_MIN_BORDER_FRACTION = 0.75  # of the border's pixels, for a color that surrounds the region
_VIRIDIS_ZERO = np.array([68, 1, 84]) / 255  # `matplotlib.pyplot.imsave` draws False in it


def read_mask(path: Path) -> np.ndarray:
    """Read the region that `path` marks, as bool [H, W].

    The background is whatever is zero, transparent or black. In an image without any of these it is palette entry 0,
    the low end of Matplotlib's default colormap, the color of the border, or the darkest color, in that order.
    """
    with wrap_read_errors(path):
        decoded = decode_file(path, None, CalibrationOverrides())
        if not isinstance(decoded, Rendering):
            if decoded.values.ndim != 2:
                raise UserError(f"has shape {decoded.values.shape}, but a mask must have shape [H, W]")
            return decoded.values > 0
        colors = next(iter(decoded.frames))  # NaN where transparent
        tolerance = _JPEG_TOLERANCE if path.suffix.lower() in (".jpg", ".jpeg") else 0.0
        is_colored = compute_channel_max(colors) > tolerance
        if path.suffix.lower() in (".png", ".gif", ".bmp", ".webp"):
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(read_bytes(path))))
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
            if alpha.min() == 0:
                is_opaque = alpha > alpha.max() // 2  # the region may be translucent, and its edge antialiased
                is_colored = is_opaque & np.asarray(image.convert("RGBA"))[..., :3].any(2)
                return is_colored if is_colored.any() else is_opaque
            is_nonzero = np.asarray(image) > 0
            # An optimizer may reorder a palette, so black is the region only if entry 0 has at least as much border.
            if image.mode == "P" and 0 < _get_border(~is_nonzero).mean() >= _get_border(~is_colored).mean():
                return is_nonzero if is_nonzero.any() else is_colored
        return _subtract_background(colors, tolerance) if is_colored.all() else is_colored


def _get_border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _subtract_background(colors: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the pixels of [H, W, 3] `colors`, which has no black, that differ from the background color."""

    def select_color(color: np.ndarray) -> np.ndarray:
        return abs(colors - color).max(2) <= tolerance + 0.5 / 255

    is_background = select_color(_VIRIDIS_ZERO)
    if not is_background.any():
        is_background = select_color(np.median(_get_border(colors), 0))
        if _get_border(is_background).mean() < _MIN_BORDER_FRACTION:
            is_background = select_color(colors.reshape(-1, 3)[(colors @ (0.299, 0.587, 0.114)).argmin()])
    has_background = _MIN_BACKGROUND_FRACTION <= is_background.mean() < 1
    return ~is_background if has_background else np.ones_like(is_background)
