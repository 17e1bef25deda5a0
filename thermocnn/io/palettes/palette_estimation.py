"""Estimation of an unknown palette from a cohort's colors, for images without a color bar."""

from collections.abc import Sequence

import cv2
import numpy as np

from .builtin import get_color_palettes
from .layout import sample_colors
from .matching import MAX_FIT_ERROR, compute_valid_intensity
from .palette import PALETTE_SIZE, Palette, resample_colors

_INITIAL_PALETTES = ("flir-rainbow", "dmr-rainbow", "iron", "jet", "hot", "viridis")
_KNOT_COUNT = 48
_MAX_COLORS = 6000
_MIN_IMAGES = 4  # fewer may cover too little of the palette to determine its polarity
_MIN_INLIER_FRACTION = 0.9
_MAX_DISCONTINUITY_RATE = 0.004


def estimate_palette(images: Sequence[np.ndarray]) -> Palette | None:
    """Fit a built-in palette to the colors of the downsampled `images`. This gives the color order, not the spacing.

    Returns:
        The palette, or None if there are too few images or their colors lie on no curve, as in photographs.
    """
    samples = [colors for colors in map(sample_colors, images) if len(colors)]
    return _fit_shared_palette(images, _pool_colors(samples)) if len(samples) >= _MIN_IMAGES else None


def _pool_colors(samples: Sequence[np.ndarray]) -> np.ndarray:
    colors = np.concatenate(samples)
    return colors[:: len(colors) // _MAX_COLORS + 1]


def _fit_shared_palette(images: Sequence[np.ndarray], colors: np.ndarray) -> Palette | None:
    """Fit each of `_INITIAL_PALETTES` to `colors`, and return the valid result with the lowest cost, if any."""
    subset = images[:: len(images) // 12 + 1]
    costs = {}
    for initial in get_color_palettes():
        if initial.name in _INITIAL_PALETTES and initial.compute_fit_error(colors) < 3 * MAX_FIT_ERROR:
            fitted = _fit_principal_curve(initial, colors)
            outlier_rate = (fitted.project_colors(colors)[1] > 2 * MAX_FIT_ERROR).mean()
            discontinuity_rate = np.mean([_compute_discontinuity_rate(fitted, image) for image in subset])
            if outlier_rate < 1 - _MIN_INLIER_FRACTION and discontinuity_rate < _MAX_DISCONTINUITY_RATE:
                costs[fitted] = outlier_rate + 10 * discontinuity_rate
    return min(costs, key=costs.__getitem__, default=None)


def _fit_principal_curve(initial: Palette, colors: np.ndarray) -> Palette:
    """Iteratively move the knots of `initial` by the kernel-smoothed residuals of the `colors` nearest to them."""
    palette, knots = initial, resample_colors(initial.colors, _KNOT_COUNT)
    knot_offsets = np.arange(_KNOT_COUNT)[:, None] - np.arange(_KNOT_COUNT)
    for bandwidth in (4, 3, 2, 2, 2):
        intensity, distance = palette.project_colors(colors)
        is_inlier = distance <= 3 * np.median(distance) + MAX_FIT_ERROR
        knot_indices = (intensity[is_inlier] * (_KNOT_COUNT - 1)).round().astype(int)
        residuals = colors[is_inlier] - palette.colors[(intensity[is_inlier] * (PALETTE_SIZE - 1)).round().astype(int)]
        sums = np.stack([np.bincount(knot_indices, channel, _KNOT_COUNT) for channel in residuals.T], -1)
        kernel, counts = np.exp(-0.5 * (knot_offsets / bandwidth) ** 2), np.bincount(knot_indices, None, _KNOT_COUNT)
        knots = (knots + kernel @ sums / (kernel @ counts + 2)[:, None]).clip(0, 255)
        palette = Palette(initial.name, resample_colors(knots), is_linear=False)
    # Reparameterize by arc length, since closely spaced knots would amplify color noise.
    arc_length = np.r_[0, np.cumsum(np.linalg.norm(np.diff(palette.points, axis=0), axis=1) + 1e-3)]
    positions = np.linspace(0, arc_length[-1], PALETTE_SIZE)
    colors = np.stack([np.interp(positions, arc_length, channel) for channel in palette.colors.T], -1)
    return Palette(initial.name, colors, is_linear=False)


def _compute_discontinuity_rate(palette: Palette, image: np.ndarray) -> float:
    """Return the fraction of adjacent, similar colors that have distant intensities. It is high for a wrong order."""
    differences = abs(np.diff(compute_valid_intensity(palette, image), axis=0))
    is_similar = (cv2.absdiff(image[1:], image[:-1]).max(-1) < 40) & (differences > 0)
    return float((differences[is_similar] > 0.15).sum() / max(int(is_similar.sum()), 1))
