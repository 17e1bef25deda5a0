"""Threshold selection and decision curves."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix

from thermocnn.analysis.decisions import DECISION_THRESHOLDS, compute_net_benefit, select_threshold

from .helpers import make_patients, make_scores


@pytest.mark.parametrize("name", ["sensitivity", "specificity"])
def test_threshold_meets_target_on_new_patients(name):
    rng, labels = np.random.default_rng(4), np.arange(58) % 2
    target = {"sensitivity": None, "specificity": None, name: 0.9}
    thresholds = np.array([select_threshold(labels, rng.normal(labels), **target) for _ in range(500)])
    achieved = stats.norm.sf(thresholds, 1) if name == "sensitivity" else stats.norm.cdf(thresholds)
    assert achieved.mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("index", [4, 29, 49, 79])
def test_net_benefit_matches_confusion_matrix(index):
    labels, threshold = (np.arange(60) % 3 == 0).astype(int), DECISION_THRESHOLDS[index]
    values = stats.logistic.cdf(np.random.default_rng(5).normal(2 * labels - 1, 2, (2, 60)))  # two repeats
    model, treat_all = compute_net_benefit(make_scores(make_patients(labels), values).one_vs_rest[1])
    for actual, predictions in ((model, values.ravel() >= threshold), (treat_all, np.ones(values.size))):
        _, fp, _, tp = confusion_matrix(np.tile(labels, 2), predictions, normalize="all").ravel()
        assert actual[index] == pytest.approx(tp - fp * threshold / (1 - threshold))
