"""Coverage, type I error and power in seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from thermocnn.analysis.bootstrap import run_paired_test
from thermocnn.analysis.logistic import fit_logistic_regression
from thermocnn.analysis.metrics import Metric

from .helpers import make_patients, make_scores


def compute_effect_size(auc):
    """Return the distance between two unit-variance normal distributions that have this `auc`."""
    return 2**0.5 * stats.norm.ppf(auc)


@pytest.mark.parametrize(
    ("patient_count", "auc", "images_per_patient"),
    [(60, 0.8, 1), (150, 0.95, 1), pytest.param(80, 0.7, 3, marks=pytest.mark.slow)],
)
def test_interval_has_nominal_coverage(patient_count, auc, images_per_patient):
    rng = np.random.default_rng(1)
    patient_indices = np.repeat(np.arange(patient_count), images_per_patient)
    labels = (patient_indices % 3 == 0).astype(int)
    patients, effect_size = make_patients(labels, patient_indices), compute_effect_size(auc)
    accuracy = stats.norm.cdf(effect_size / 2)
    expected = {Metric.AUC: auc, Metric.SENSITIVITY: accuracy, Metric.ACCURACY: accuracy}
    covered = []
    for _ in range(400):
        noise = 0.8**0.5 * rng.normal(size=patient_count)[patient_indices] + 0.2**0.5 * rng.normal(size=len(labels))
        estimates = make_scores(patients, stats.logistic.cdf(effect_size * (labels - 0.5) + noise)).estimate_metrics()
        covered.append([estimates[metric].low <= value <= estimates[metric].high for metric, value in expected.items()])
    # The variance floor makes the interval conservative near an AUC of 1, and for several images per patient.
    assert all(0.92 <= rate <= 0.99 for rate in np.mean(covered, 0))


def simulate_rejection_rate(patient_count, aucs, repeat_count, fold_count, trial_count):
    """Test two cross-validated logistic regressions with correlated features and noisy coefficients."""
    rng = np.random.default_rng(2)
    labels = np.arange(patient_count) % 2
    patients, rejections = make_patients(labels), []
    for _ in range(trial_count):
        folds = np.stack([rng.permutation(patient_count // 2).repeat(2) % fold_count for _ in range(repeat_count)])
        train_mask = (folds[:, None] != np.arange(fold_count)[:, None]).reshape(-1, patient_count)
        shared, bootstrap_aucs = rng.normal(size=(patient_count, 3)), []
        for auc in aucs:
            x = (shared + rng.normal(size=shared.shape)) / 2**0.5
            x[:, 0] += compute_effect_size(auc) * labels
            weights = fit_logistic_regression(x, labels, train_mask)[:, :-1] + rng.normal(0, 0.1, (len(train_mask), 3))
            values = ((weights @ x.T) * ~train_mask).reshape(repeat_count, fold_count, -1).sum(1)
            bootstrap_aucs.append(make_scores(patients, stats.logistic.cdf(values / 4), folds).bootstrap_aucs)
        rejections.append(run_paired_test(*bootstrap_aucs).p < 0.05)
    return np.mean(rejections)


@pytest.mark.parametrize(
    ("patient_count", "auc", "repeat_count", "fold_count"),
    [(100, 0.8, 1, 5), pytest.param(100, 0.7, 10, 10, marks=pytest.mark.slow), (60, 0.55, 3, 5)],
)
def test_paired_test_controls_type_1_error(patient_count, auc, repeat_count, fold_count):
    assert simulate_rejection_rate(patient_count, (auc, auc), repeat_count, fold_count, 300) <= 0.07


@pytest.mark.parametrize(("repeat_count", "fold_count"), [(1, 5), pytest.param(3, 10, marks=pytest.mark.slow)])
def test_paired_test_has_80_percent_power(repeat_count, fold_count):
    assert simulate_rejection_rate(500, (0.85, 0.75), repeat_count, fold_count, 100) >= 0.8
