"""Identification of the palette of a rendered image."""

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np

from .builtin import get_color_palettes
from .colorbar import Colorbar
from .palette import BLACK_HOT, GRAY, PALETTE_SIZE, Palette, convert_to_luma_chroma

COLORBAR_PALETTE = "own bar"  # name of a palette that is read from the image's color bar
MAX_FIT_ERROR = 7.0

_MAX_GRAY_CHROMA = 3.0
_MAX_BIAS = 3.0  # compression gives zero-mean residuals, and a wrong palette gives biased ones


def is_grayscale(colors: np.ndarray) -> bool:
    """Return True if `colors` [N, 3] is empty or 90% achromatic. The rest may be colored text."""
    chroma = np.hypot(*convert_to_luma_chroma(colors)[:, 1:].T)
    return len(colors) == 0 or bool(np.quantile(chroma, 0.9) < _MAX_GRAY_CHROMA)


def match_palette(colors: np.ndarray, colorbar: Colorbar | None, cohort_palettes: Sequence[Palette]) -> Palette | None:
    """Select the palette of a scene.

    Args:
        colors: [N, 3] sample of the scene.
        colorbar: The image's color bar, which takes precedence over the fit to `colors`.
        cohort_palettes: Preferred to the built-in palettes, in this order, unless they fit much worse.

    Returns:
        The palette, or None if there is no color bar and no candidate fits.
    """
    if is_grayscale(colors):
        if colorbar is None:
            return next((palette for palette in cohort_palettes if palette.is_gray), GRAY)
        return BLACK_HOT if colorbar.is_vertical and matches_colorbar(BLACK_HOT, colorbar) else GRAY
    ranked = _rank_palettes(get_color_palettes(), colors, 3)
    best = ranked[0] if fits_colors(ranked[0], colors) and _compute_bias(ranked[0], colors) < _MAX_BIAS else None
    candidates = [
        *(palette for palette in cohort_palettes if not palette.is_gray and (palette.is_linear or colorbar is None)),
        *([best] if best else []),
    ]
    acceptable = list(compress(candidates, find_acceptable(candidates, colors)))
    if colorbar is None:
        if not acceptable or acceptable[0].is_linear:
            return next(iter(acceptable), None)
        # A profile may have several estimates. Rounding keeps the order of the two polarities of one.
        return min(
            (palette for palette in acceptable if not palette.is_linear),
            key=lambda palette: round(palette.compute_fit_error(colors), 2),
        )
    # A lookup table is more accurate than a compressed color bar. The bar is reversed in an upside-down image.
    for palette in (*acceptable, *ranked):
        if matches_colorbar(palette, colorbar) or matches_colorbar(palette.reversed(), colorbar):
            return palette
    extracted = Palette(COLORBAR_PALETTE, colorbar.colors)
    if best is None:
        return extracted
    # An end of the bar can be lost against the scene. The bar then covers most of `best`, or lacks some scene colors.
    intensity, distance = best.project_colors(colorbar.colors)
    covers_best = np.median(distance) < _MAX_BIAS and abs(intensity[-4] - intensity[3]) > 0.75
    is_missing = extracted.project_colors(colors)[1] > best.project_colors(colors)[1] + MAX_FIT_ERROR
    return best if covers_best or is_missing.mean() > 0.02 else extracted


def find_acceptable(palettes: Sequence[Palette], colors: np.ndarray) -> np.ndarray:
    """Return a bool for each of `palettes`: whether it fits `colors` [N, 3], and nearly as well as the best one."""
    errors = np.array([palette.compute_fit_error(colors) for palette in palettes])
    limits = [MAX_FIT_ERROR * (1 if palette.is_linear else 2) for palette in palettes]  # an estimate spans variants
    return (errors < limits) & (errors <= 2 * errors.min(initial=np.inf) + 1)


def fits_colors(palette: Palette, colors: np.ndarray) -> bool:
    """Return True if the fit error of `palette` on `colors` [N, 3] is below `MAX_FIT_ERROR`."""
    return palette.compute_fit_error(colors) < MAX_FIT_ERROR


def matches_colorbar(palette: Palette, colorbar: Colorbar) -> bool:
    """Return True if `colorbar` has the colors of the entire `palette`, in the same order."""
    intensity, distance = palette.project_colors(colorbar.colors[::4])
    deviation = np.quantile(abs(intensity - np.linspace(0, 1, len(intensity))), 0.8)
    return bool(np.median(distance) < MAX_FIT_ERROR and deviation < 0.045)


def _rank_palettes(palettes: Sequence[Palette], colors: np.ndarray, count: int) -> list[Palette]:
    """Return the `count` palettes with the lowest fit error, best first. A subsampled pass selects a shortlist."""
    points = convert_to_luma_chroma(colors[:: max(len(colors) // 100, 1)])
    knots = np.stack([palette.points[2::4] for palette in palettes], 1)
    squared_distances = ((knots**2).sum(-1)[..., None] - 2 * knots @ points.T).min(0) + (points**2).sum(1)
    approximate_errors = np.sqrt(squared_distances.clip(0, 900)).mean(1)
    shortlist = [palettes[index] for index in np.argsort(approximate_errors, kind="stable")[: count + 2]]
    return sorted(shortlist, key=lambda palette: palette.compute_fit_error(colors[::3]))[:count]


def _compute_bias(palette: Palette, colors: np.ndarray) -> float:
    """Return the norm of the mean residual of `colors` in each of 16 intensity bins, averaged by bin size."""
    intensity, distance = palette.project_colors(colors)
    is_inlier = distance <= np.quantile(distance, 0.9)
    nearest = palette.points[(intensity[is_inlier] * (PALETTE_SIZE - 1)).round().astype(int)]
    residuals, bins = convert_to_luma_chroma(colors[is_inlier]) - nearest, (intensity[is_inlier] * 15.99).astype(int)
    sums = [np.bincount(bins, channel) for channel in residuals.T]
    return float(np.linalg.norm(sums, axis=0).sum() / is_inlier.sum())


def compute_valid_intensity(palette: Palette, image: np.ndarray) -> np.ndarray:
    """Return the intensity [H, W] of `image` on `palette`, with NaN for colors that are far from the palette."""
    if palette.is_gray:
        luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) / np.float32(255)
        return luma if palette is GRAY else 1 - luma
    intensity, distance = palette.project_colors(image.reshape(-1, 3))
    return np.where(distance < 2 * MAX_FIT_ERROR, intensity, np.nan).reshape(image.shape[:2])
