"""The comparison of a model with a reader, at the reader's operating point."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_curve

from thermocnn.analysis.reader_comparison import compare_at_reader_specificity

from .helpers import make_patients, make_scores

LABELS = np.arange(120) % 2


def test_difference_matches_the_roc_curve():
    rng, patients = np.random.default_rng(0), make_patients(LABELS)
    values, predictions = stats.logistic.cdf(rng.normal(LABELS).round()), (rng.normal(LABELS) > 0.5) * 1.0
    test = compare_at_reader_specificity(make_scores(patients, values), make_scores(patients, predictions))
    sensitivity = np.interp(predictions[LABELS == 0].mean(), *roc_curve(LABELS, values)[:2])
    assert test.difference == pytest.approx(sensitivity - predictions[LABELS == 1].mean())


@pytest.mark.parametrize(("reader_separation", "low", "high"), [(1.8, 0, 0.07), (0.5, 0.7, 1)])
def test_rejection_rate(reader_separation, low, high):
    rng, patients, rejections = np.random.default_rng(1), make_patients(LABELS), []
    patients.resample_count = 100
    for _ in range(200):
        model = make_scores(patients, stats.logistic.cdf(rng.normal(1.8 * LABELS)))
        reader = make_scores(patients, (rng.normal(reader_separation * (LABELS - 0.5)) > 0) * 1.0)
        rejections.append(compare_at_reader_specificity(model, reader).p < 0.05)
    assert low <= np.mean(rejections) <= high
