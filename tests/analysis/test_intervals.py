"""The headline interval against docs/statistics.md, using nothing of thermocnn but predictions.csv."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats


def compute_documented_interval(predictions):
    patients = predictions.groupby("patient").label.max()
    rng, weights = np.random.default_rng(0), np.ones((1001, len(patients)))
    for label in (1, 0):
        size = (patients == label).sum()
        weights[1:, patients == label] = rng.multinomial(size, [1 / size] * size, 1000)
    is_positive, aucs = (patients == 1).to_numpy(), []
    for _, rows in predictions.groupby("repeat"):
        scores = rows.groupby("patient").score.mean().to_numpy()
        concordance = np.sign(scores[is_positive, None] - scores[~is_positive]) / 2 + 0.5
        aucs.append((weights[:, is_positive] @ concordance * weights[:, ~is_positive]).sum(1) / concordance.size)
    auc, variance = np.mean(aucs, 0)[0], np.mean(aucs, 0)[1:].var()
    inflation = 1 + max(1 / (predictions.fold.nunique() - 1), 1 / (1 + max(auc - 0.5, 0) ** 2 / (6 * variance)))
    m, n = concordance.shape

    def compute_model_variance(t):
        return t * (1 - t) * (1 + ((m + n) / 2 - 1) * ((1 - t) / (2 - t) + t / (1 + t))) / (m * n)

    def compute_residual(t):
        scale = max(1, inflation * variance / compute_model_variance(auc))
        return (auc - t) ** 2 - stats.norm.ppf(0.975) ** 2 * scale * compute_model_variance(t)

    return optimize.brentq(compute_residual, 0, auc), optimize.brentq(compute_residual, auc, 1)


def test_headline_interval_follows_the_manual(clinical_run):
    auc = clinical_run.metrics["patient"]["auc"]
    predictions = pd.read_csv(clinical_run.path / "predictions.csv", dtype={"patient": str})
    assert (auc["low"], auc["high"]) == pytest.approx(compute_documented_interval(predictions))
