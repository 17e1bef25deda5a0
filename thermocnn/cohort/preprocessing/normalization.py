"""Normalization of pixels to the median of the patient's skin, which removes a camera offset."""

import numpy as np

SKIN_TEMPERATURE = 32.0  # °C; the median after normalization
RELATIVE_WINDOW = (SKIN_TEMPERATURE - 6, SKIN_TEMPERATURE + 6)
# The part of the window that `model.centre` keeps around the mean, so that a hot fold does not dominate a lesion.
CENTERED_WINDOW_FRACTION = 0.5

_TARGET_IQR = 0.11  # of full scale; about the IQR of skin temperatures relative to RELATIVE_WINDOW


def normalize_to_skin(pixels: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Shift temperatures to a median of `SKIN_TEMPERATURE`, or map RGB to a fixed median and interquartile range.

    Args:
        pixels: […, C], with NaN for background. All frames get the same mapping.
        reference: The pixels from which the statistics are computed. Defaults to `pixels`.

    Returns:
        An array of the shape of `pixels`.
    """
    reference = pixels if reference is None else reference
    values = reference[~np.isnan(reference)]
    if not values.size:
        return pixels
    if pixels.shape[-1] == 1:
        return pixels - np.median(values) + np.float32(SKIN_TEMPERATURE)
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return ((pixels - median) * (_TARGET_IQR / max(high - low, 1 / 255)) + 0.5).clip(0, 1).astype(np.float32)
