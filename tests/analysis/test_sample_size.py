"""The expected width of a confidence interval, and its inverse."""

import numpy as np
import pytest
from scipy.stats import binomtest, mannwhitneyu, norm

from thermocnn.analysis.metrics import Metric
from thermocnn.analysis.sample_size import compute_expected_width, estimate_sample_size
from thermocnn.config.experiments import SampleSizeConfig

NO_INFLATION = 10**9  # folds


@pytest.mark.parametrize(("auc", "positives", "negatives"), [(0.7, 60, 60), (0.9, 40, 160), (0.8, 120, 45)])
def test_auc_width_matches_simulation(auc, positives, negatives):
    rng = np.random.default_rng(0)
    scores = rng.normal(2**0.5 * norm.ppf(auc), 1, (1000, positives)), rng.normal(size=(1000, negatives))
    aucs = mannwhitneyu(*scores, axis=1).statistic / (positives * negatives)
    width = compute_expected_width(Metric.AUC, auc, positives, negatives, NO_INFLATION)
    assert width == pytest.approx(2 * 1.96 * aucs.std(), rel=0.15)


def test_proportion_width_matches_wilson_interval():
    for metric, count in ((Metric.SENSITIVITY, 50), (Metric.SPECIFICITY, 20)):
        low, high = binomtest(count * 9 // 10, count).proportion_ci(method="wilson")
        assert compute_expected_width(metric, 0.9, 50, 20, NO_INFLATION) == pytest.approx(high - low)


def test_needed_count_is_the_smallest_that_reaches_the_width():
    estimates = estimate_sample_size(SampleSizeConfig(width=0.15), [30, 10], 5).estimates
    assert len(estimates) == 9
    for row in estimates:
        before, at = (
            compute_expected_width(row.metric, row.assumed, count / 4, count * 3 / 4, 5)
            for count in (row.patients_needed - 1, row.patients_needed)
        )
        assert at <= 0.15 < before
