"""Classification metrics against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from thermocnn.analysis.metrics import Metric, compute_auc, compute_average_precision, compute_metrics

PREDICTION_METRICS = {
    Metric.SENSITIVITY: metrics.recall_score,
    Metric.PRECISION: metrics.precision_score,
    Metric.F1: metrics.f1_score,
    Metric.ACCURACY: metrics.accuracy_score,
    Metric.MCC: metrics.matthews_corrcoef,
    Metric.BALANCED_ACCURACY: metrics.balanced_accuracy_score,
}
SCORE_METRICS = {
    Metric.AUC: metrics.roc_auc_score,
    Metric.AVERAGE_PRECISION: metrics.average_precision_score,
    Metric.BRIER: metrics.brier_score_loss,
}


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_metrics_match_sklearn(seed, decimals):
    rng = np.random.default_rng(seed)
    labels, scores = np.r_[0, 1, rng.integers(0, 2, 40)], np.r_[0.9, 0.1, rng.random(40)].round(decimals)
    weights, predictions = np.r_[1, 1, rng.integers(0, 4, 40)], scores >= 0.5
    expected = {name: metric(labels, predictions, sample_weight=weights) for name, metric in PREDICTION_METRICS.items()}
    expected |= {name: metric(labels, scores, sample_weight=weights) for name, metric in SCORE_METRICS.items()}
    expected[Metric.SPECIFICITY] = metrics.recall_score(labels, predictions, pos_label=0, sample_weight=weights)
    expected[Metric.FMI] = (expected[Metric.PRECISION] * expected[Metric.SENSITIVITY]) ** 0.5
    expected[Metric.NPV] = metrics.precision_score(labels, predictions, pos_label=0, sample_weight=weights)
    actual = compute_metrics(labels, scores, weights, predictions)
    actual[Metric.AUC] = compute_auc(labels, scores, weights)
    actual[Metric.AVERAGE_PRECISION] = compute_average_precision(labels, scores, weights)
    assert actual == pytest.approx(expected)
