"""Calibration metrics against scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from thermocnn.analysis.calibration import compute_calibration, compute_calibration_curve
from thermocnn.analysis.metrics import Metric

from .helpers import make_patients, make_scores


def test_calibration_matches_sklearn():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 400)
    scores, labels = stats.logistic.cdf(logits), (rng.random(400) < stats.logistic.cdf(0.5 * logits + 1)).astype(int)
    expected_curve = calibration_curve(labels, scores, n_bins=10)
    np.testing.assert_allclose(compute_calibration_curve(labels, scores)[1::-1], expected_curve)
    actual = compute_calibration(labels, scores)
    weights = np.minimum(np.quantile(abs(logits), 0.9, method="lower") / abs(logits), 1) ** 2
    reference = LogisticRegression(alpha=1e-9, tol=1e-10).fit(logits[:, None], labels, weights)
    assert actual[Metric.CALIBRATION_SLOPE].value == pytest.approx(reference.coef_[0, 0], abs=1e-4)
    losses = {offset: log_loss(labels, 1 / (1 + np.exp(-logits - offset))) for offset in np.arange(1, 2.5, 0.01)}
    assert actual[Metric.CALIBRATION_INTERCEPT].value == pytest.approx(min(losses, key=losses.get), abs=0.01)


def test_slope_is_robust_to_one_wrong_score_of_1():
    rng = np.random.default_rng(1)
    scores = stats.logistic.cdf(rng.normal(0, 1.5, 100))
    labels = (rng.random(100) < scores).astype(int)
    expected = compute_calibration(labels, scores)[Metric.CALIBRATION_SLOPE].value
    actual = compute_calibration(np.r_[labels, 0], np.r_[scores, 1])[Metric.CALIBRATION_SLOPE].value
    assert actual == pytest.approx(expected, rel=0.03)


def test_slope_and_intercept_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(2), []
    for _ in range(200):
        logits = rng.normal(0, 1.5, 150)
        labels = (rng.random(150) < stats.logistic.cdf(logits)).astype(int)
        patients = make_patients(labels)
        patients.resample_count = 2  # the intervals are not bootstrapped
        estimates = make_scores(patients, stats.logistic.cdf(logits)).estimate_calibration()
        slope, intercept = estimates[Metric.CALIBRATION_SLOPE], estimates[Metric.CALIBRATION_INTERCEPT]
        covered.append([slope.low <= 1 <= slope.high, intercept.low <= 0 <= intercept.high])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.035)
