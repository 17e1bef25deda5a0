"""The covariate-matched AUC against a brute-force computation."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from thermocnn.analysis.matching import compute_matched_auc
from thermocnn.analysis.metrics import compute_auc
from thermocnn.cohort.covariates import Column

from .helpers import make_patients, make_scores


def test_matched_auc_matches_brute_force():
    rng = np.random.default_rng(3)
    labels = np.arange(120) % 2
    days = rng.integers(0, 1500, 120) + 500.0 * labels
    values = stats.logistic.cdf((days / 400 + rng.normal(size=120)).round(1))
    bins = defaultdict(lambda: defaultdict(list))
    for i, j in itertools.product(range(1, 120, 2), range(0, 120, 2)):
        if abs(days[i] - days[j]) <= 90:
            bins[(days[i] + days[j]) / 2 // 90][np.sign(days[i] - days[j])].append(np.sign(values[i] - values[j]))
    cells = [
        (np.mean(signs) / 2 + 0.5, min(len(pairs.get(1, [])), len(pairs.get(-1, []))) if direction else len(signs))
        for pairs in bins.values()
        for direction, signs in pairs.items()
    ]
    scores = make_scores(make_patients(labels), values)
    result = compute_matched_auc(scores, Column("date", days))
    assert result.matched_auc == pytest.approx(np.average(np.array(cells)[:, 0], weights=np.array(cells)[:, 1]))
    assert result.window == "within 90 days"
    assert result.matched_low < 0.5 < result.matched_high < compute_auc(labels, values)
    assert compute_matched_auc(scores, Column("date", days), window=0).matched_auc is None


@pytest.mark.parametrize(("kind", "window"), [("date", None), ("date", 90), ("number", None)])
def test_only_an_independent_signal_survives_matching(kind, window):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    column, patients = Column(kind, (120 * rng.beta(2 + 3 * labels, 5 - 3 * labels)).round()), make_patients(labels)
    repeated = compute_matched_auc(make_scores(patients, column.values / 121), column, window)
    assert repeated.matched_auc == pytest.approx(0.5)
    independent = make_scores(patients, stats.logistic.cdf(rng.normal(labels)))
    assert compute_matched_auc(independent, column, window).matched_low > 0.6
