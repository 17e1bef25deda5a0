"""Statistics of a full-resolution frame, for the data checks and the confounder baselines."""

import cv2
import numpy as np

from ..regions.intensities import average_channels, get_valid_mask
from ..regions.masks import get_nearest_quantile, subsample

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def mask_fill_values(frame: np.ndarray) -> np.ndarray:
    """Return a [H, W, C] `frame` with NaN in place of no-data values such as −999."""
    is_valid = get_valid_mask(frame)
    return frame if is_valid.all() else np.where(is_valid[..., None], frame, np.float32(np.nan))


def compute_baseline_features(frame: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    """Return the features of each image-based confounder baseline for a [H, W, C] `frame` and its body `mask`."""
    gray, inside = average_channels(subsample(frame)), subsample(mask)
    return {
        "skin_temperature": _compute_quantiles(gray[inside]),
        "background": _compute_quantiles(gray[~inside]),
        "silhouette": cv2.resize(mask.astype(np.float32), (8, 8), interpolation=cv2.INTER_AREA).ravel(),
    }


def _compute_quantiles(values: np.ndarray) -> np.ndarray:
    values = values[~np.isnan(values)]
    return np.quantile(values if values.size else [0], _QUANTILES).astype(np.float32)


def count_decimals(frame: np.ndarray) -> int:
    """Return the number of decimal places of the values in `frame`, up to 4."""
    values = np.nan_to_num(frame.ravel()[:: max(frame.size // 997, 1)].astype(np.float64))
    return next((digits for digits in range(4) if abs(values - values.round(digits)).max() < 2e-5), 4)


def compute_sharpness(frame: np.ndarray) -> float:
    """Return the 99.5th percentile of the smoothed gradient magnitude of a [H, W, C] `frame`.

    The variance of the Laplacian would measure sensor noise instead.
    """
    gray = cv2.resize(
        average_channels(np.where(frame == frame, frame, np.float32(0))), (320, 240), interpolation=cv2.INTER_AREA
    )
    smoothed = cv2.GaussianBlur(gray, (0, 0), 1)
    gradient = cv2.magnitude(cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1))
    return get_nearest_quantile(gradient.ravel(), 0.995)
