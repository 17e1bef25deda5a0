"""Energy and entropy of the subbands of a three-level Haar wavelet decomposition."""

import numpy as np
import pywt

from .intensities import compute_entropy

_DECOMPOSITION_LEVELS = 3
_MIN_ENERGY = 1e-6  # °C², below the quantization noise


def compute_wavelet_energy(image: np.ndarray) -> np.ndarray:
    """Return ln(1 + mean squared coefficient / 10⁻⁶ °C²) of each subband of `image` [H, W], as [10]."""
    return np.array([np.log1p(band.mean() / _MIN_ENERGY) if band.size else 0 for band in _compute_band_energies(image)])


def compute_wavelet_entropy(image: np.ndarray) -> np.ndarray:
    """Return the entropy of the energy in each subband of `image` [H, W], normalized to [0, 1], as [10]."""
    bands = (np.where(band > _MIN_ENERGY, band, 0) for band in _compute_band_energies(image))
    return np.array([compute_entropy(band) / np.log2(band.size) if band.size > 1 else 0 for band in bands])


def _compute_band_energies(image: np.ndarray) -> list[np.ndarray]:
    """Return the squared coefficients inside the region: the approximation, then the details from coarse to fine."""
    padding = [(0, -length % 2**_DECOMPOSITION_LEVELS) for length in image.shape]
    centered = np.pad(image - np.nanmean(image), padding, constant_values=np.nan)
    approximation, *details = pywt.wavedec2(centered, "haar", level=_DECOMPOSITION_LEVELS)
    bands = [approximation, *(band for scale in details for band in scale)]
    return [band[~np.isnan(band)] ** 2 for band in bands]
