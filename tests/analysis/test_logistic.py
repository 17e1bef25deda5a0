"""Batched logistic regression and its design matrices."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from thermocnn.analysis.logistic import build_design_matrix, fit_logistic_regression, fit_predict_binary
from thermocnn.analysis.metrics import compute_auc
from thermocnn.cohort.covariates import Column


def test_coefficients_match_sklearn():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(80, 5)), rng.integers(0, 3, (3, 80))
    labels = (x[:, 0] > 0).astype(int)
    for fold_weights, actual in zip(weights, fit_logistic_regression(x, labels, weights), strict=True):
        reference = LogisticRegression(tol=1e-10).fit(x, labels, fold_weights)
        np.testing.assert_allclose(actual, [*reference.coef_[0], *reference.intercept_], atol=1e-5)


def test_date_encoding_detects_class_confined_to_one_period():
    days = np.arange(200.0)
    labels = (abs(days - 100) < 30).astype(int)
    probabilities = fit_predict_binary(build_design_matrix(Column("date", days)), labels, np.arange(200)[None] % 2)[0]
    assert compute_auc(labels[::2], probabilities[::2]) > 0.98
