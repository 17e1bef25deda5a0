"""Metric estimates and their confidence intervals."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from thermocnn.models.label_space import TensorLabelSpace

from thermocnn.analysis.metrics import Metric

from .helpers import make_patients, make_scores


def test_undefined_metric_is_none():
    estimates = make_scores(make_patients(np.arange(8) % 2), np.full(8, 0.2)).estimate_metrics()
    metrics = (Metric.PRECISION, Metric.MCC, Metric.FMI, Metric.SENSITIVITY)
    assert [estimates[metric].mean for metric in metrics] == [None, None, None, 0]
    assert estimates[Metric.PRECISION].low is None


def test_perfect_sensitivity_has_nonzero_interval_width():
    labels = np.arange(20) % 2
    estimate = make_scores(make_patients(labels), labels.astype(float)).estimate_metrics()[Metric.SENSITIVITY]
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(10, 10).proportion_ci(method="wilson"))


def test_ppv_interval_uses_the_number_of_positive_predictions():
    labels = np.arange(100) % 2
    scores = make_scores(make_patients(labels), np.where(np.arange(100) == 1, 0.9, 0.1), np.arange(100)[None] % 5)
    estimate = scores.estimate_metrics()[Metric.PRECISION]
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(1, 1).proportion_ci(method="wilson"))


@pytest.mark.parametrize("metric", [Metric.AUC, Metric.BALANCED_ACCURACY, Metric.F1, Metric.SPECIFICITY, Metric.MCC])
def test_limits_are_monotonic_in_the_estimate(metric):
    labels = (np.arange(110) >= 100).astype(int)
    patients, values, limits = make_patients(labels), np.r_[np.linspace(0.1, 0.4, 100), np.linspace(0.6, 0.9, 10)], []
    for error_count in (0, 1, 2, 4, 8):
        values[:error_count] = 0.7
        estimate = make_scores(patients, values, np.arange(110)[None] % 5).estimate_metrics()[metric]
        limits.append((estimate.low, estimate.high))
    assert (np.diff(limits, axis=0) < 0).all()


def test_likelihood_ratios_match_sklearn_and_the_log_method():
    labels = np.repeat([0, 1], 200)
    values = stats.logistic.cdf(np.random.default_rng(0).normal(labels - 0.5))
    estimates = make_scores(make_patients(labels), values).estimate_metrics()
    tn, fp, fn, tp = metrics.confusion_matrix(labels, values >= 0.5).ravel()
    expected = metrics.class_likelihood_ratios(labels, values >= 0.5)
    ratio_metrics = Metric.POSITIVE_LIKELIHOOD_RATIO, Metric.NEGATIVE_LIKELIHOOD_RATIO
    for metric, ratio, counts in zip(ratio_metrics, expected, [(tp, fp), (fn, tn)], strict=True):
        factor = np.exp(1.96 * np.sqrt(sum(1 / count - 1 / 200 for count in counts)))
        assert estimates[metric].mean == pytest.approx(ratio)
        assert (estimates[metric].low, estimates[metric].high) == pytest.approx((ratio / factor, ratio * factor), 0.03)


def test_likelihood_ratio_without_false_positives_has_only_a_lower_limit():
    labels = np.arange(20) % 2
    estimate = make_scores(make_patients(labels), labels * 1.0).estimate_metrics()[Metric.POSITIVE_LIKELIHOOD_RATIO]
    assert (estimate.mean, estimate.high) == (None, None)
    assert 3 < estimate.low < 4


def test_auc_is_invariant_to_a_logit_offset():
    labels = np.arange(60) % 2
    logits, patients = np.random.default_rng(0).normal(2 * labels), make_patients(labels)
    probabilities = TensorLabelSpace().compute_probabilities(torch.tensor(logits + 50)).numpy()
    scores = replace(make_scores(patients, probabilities[:, 1]), values=probabilities[None])
    assert scores.estimate_metrics()[Metric.AUC].mean == pytest.approx(metrics.roc_auc_score(labels, logits))


def test_within_fold_auc_is_the_weighted_mean_of_fold_aucs():
    labels, folds = np.concatenate([np.arange(60) < count for count in (12, 30, 48, 0)]) * 1, np.arange(240) // 60
    values = stats.logistic.cdf(np.random.default_rng(0).normal(labels - folds))
    scores = replace(make_scores(make_patients(labels), values, folds[None]), within_folds=True)
    fold_aucs = [metrics.roc_auc_score(labels[folds == fold], values[folds == fold]) for fold in range(3)]
    expected = np.average(fold_aucs, weights=[12 * 48, 30 * 30, 48 * 12])
    assert scores.estimate_metrics()[Metric.AUC].mean == pytest.approx(expected)
