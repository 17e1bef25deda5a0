"""Calibration of binary scores. NaN means undefined."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from .logistic import fit_logistic_regression
from .metrics import Metric, compute_auc

_BIN_COUNT = 10
_SCORE_EPSILON = 1e-12
_LEVERAGE_QUANTILE = 0.9  # of |logit|; scores beyond it are downweighted in the slope


class CalibrationFit(NamedTuple):
    """A calibration metric of N scores."""

    value: float
    influence: np.ndarray | None = None  # [N]: each score's term in the estimation error, for a sandwich variance


def compute_calibration_curve(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bin `scores` [N] uniformly. Return each non-empty bin's mean score, mean of `labels` [N] and sample count."""
    bins = np.searchsorted(np.linspace(0, 1, _BIN_COUNT + 1)[1:-1], scores)
    predicted, observed, counts = (np.bincount(bins, weights, _BIN_COUNT) for weights in (scores, labels, None))
    mask = counts > 0
    return predicted[mask] / counts[mask], observed[mask] / counts[mask], counts[mask]


def compute_calibration(labels: np.ndarray, scores: np.ndarray) -> dict[Metric, CalibrationFit]:
    """Return the expected calibration error, calibration slope and intercept at slope 1. Both arguments are [N]."""
    predicted, observed, counts = compute_calibration_curve(labels, scores)
    logits = logit(scores.clip(_SCORE_EPSILON, 1 - _SCORE_EPSILON))
    return {
        Metric.CALIBRATION_ERROR: CalibrationFit(abs(predicted - observed) @ counts / counts.sum()),
        Metric.CALIBRATION_SLOPE: _fit_slope(labels, logits),
        Metric.CALIBRATION_INTERCEPT: _fit_intercept(labels, logits),
    }


def _fit_slope(labels: np.ndarray, logits: np.ndarray) -> CalibrationFit:
    """Regress `labels` on `logits` with Mallows weights, so that one extreme, wrong score cannot set the slope.

    The weights depend only on `logits`, so the estimate stays consistent, which it would not be after clipping.
    """
    magnitudes = abs(logits)
    unsaturated = magnitudes[magnitudes < -logit(2 * _SCORE_EPSILON)]
    if not (0 < compute_auc(labels, logits) < 1 and np.ptp(logits) > 0 and unsaturated.any()):  # no finite slope
        return CalibrationFit(math.nan)
    cutoff = np.quantile(unsaturated[unsaturated > 0], _LEVERAGE_QUANTILE, method="lower")
    weights, x = (cutoff / np.maximum(magnitudes, cutoff)) ** 2, np.column_stack([logits, np.ones(len(logits))])
    (coefficients,) = fit_logistic_regression(logits[:, None], labels, weights[None], penalty=1e-9)
    fitted = expit(x @ coefficients)
    inverse_hessian = np.linalg.pinv(x.T * (weights * fitted * (1 - fitted)) @ x)
    return CalibrationFit(coefficients[0], x @ inverse_hessian[0] * weights * (labels - fitted))


def _fit_intercept(labels: np.ndarray, logits: np.ndarray) -> CalibrationFit:
    if not 0 < labels.mean() < 1:
        return CalibrationFit(math.nan)
    intercept = _solve_intercept(logits, labels.mean())
    fitted = expit(logits + intercept)
    return CalibrationFit(intercept, (labels - fitted) / max(fitted @ (1 - fitted), _SCORE_EPSILON))


def _solve_intercept(logits: np.ndarray, prevalence: float) -> float:
    """Bisect for the offset to `logits` at which the mean score is `prevalence`. `scipy.optimize` is slow to import."""
    low, high = -64.0, 64.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if expit(logits + middle).mean() < prevalence else (low, middle)
    return low
