"""Features of the rewarming curve: the mean temperature of a region over the frames of a sequence."""

from collections.abc import Sequence

import numpy as np

from ..cohort.samples import PreprocessedSample
from ..errors import UserError, format_truncated_list
from .intensities import to_intensities


def compute_rewarming_features(sample: PreprocessedSample) -> np.ndarray:
    """Return the mean, slope and curvature [3] of the rewarming curve of `sample`, as Legendre coefficients."""
    return fit_legendre_quadratic(_compute_mean_curve(sample), sample.times)


def compute_surround_features(sample: PreprocessedSample) -> np.ndarray:
    """Return the Legendre coefficients [3] of the rewarming curve of `sample` minus that of the surrounding skin."""
    assert sample.surround is not None
    surround_curve = to_intensities(sample.surround + np.nanmedian(sample.pixels))
    return fit_legendre_quadratic(_compute_mean_curve(sample) - surround_curve, sample.times)


def validate_surrounds(samples: Sequence[PreprocessedSample]) -> None:
    """Raise `UserError` if any of `samples` has no skin around its region."""
    if names := [sample.name for sample in samples if sample.surround is None or np.isnan(sample.surround).all()]:
        raise UserError(
            f"The feature surround requires skin around the region, and there is none in "
            f"{format_truncated_list(names)}. "
            "Exclude those samples, or set model.features=[rewarming]."
        )


def _compute_mean_curve(sample: PreprocessedSample) -> np.ndarray:
    return np.ma.masked_invalid(to_intensities(sample.pixels)).mean((1, 2)).filled(np.nan)


def fit_legendre_quadratic(curve: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """Return the Legendre coefficients [3] of a least-squares fit to `curve` [T], ignoring NaN.

    The frames' `times` [T] are mapped to −1…1. None means that they are evenly spaced.
    """
    is_valid = ~np.isnan(curve)
    positions = np.linspace(-1, 1, len(curve))
    if times is not None and len(curve) > 1:  # an occlusion map keeps only the first frame of a sample
        positions = np.interp(times, times[[0, -1]], (-1, 1))
    degree = min(2, len(np.unique(positions[is_valid])) - 1)
    return np.pad(np.polynomial.legendre.legfit(positions[is_valid], curve[is_valid], degree), (0, 2 - degree))
