"""The permutation test of association with the label."""

import numpy as np
import pytest
from scipy import stats

from thermocnn.analysis.association import run_association_tests


def test_one_feature_matches_the_t_test_on_patient_means():
    patient_indices = np.arange(120) // 2
    labels, x = patient_indices % 2, np.random.default_rng(0).normal(size=(120, 1))
    means = x.reshape(60, 2).mean(1)
    (p,) = run_association_tests([x], labels, patient_indices)
    assert p == pytest.approx(stats.ttest_ind(means[::2], means[1::2]).pvalue, abs=0.03)


def test_familywise_error_rate_is_controlled():
    rng, labels = np.random.default_rng(1), np.arange(24) % 3
    p_values = [
        min(run_association_tests(list(rng.normal(size=(4, 24, 2))), labels, np.arange(24))) for _ in range(150)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_categories_match_the_permutation_g_test_of_scipy():
    rng, labels = np.random.default_rng(3), np.repeat([0, 1], [50, 10])
    sites = rng.integers(5, size=60) * (rng.random(60) > 0.4 * labels)

    def compute_g(permuted_labels):
        return stats.chi2_contingency(stats.contingency.crosstab(sites, permuted_labels).count, lambda_=0).statistic

    expected = stats.permutation_test(
        [labels], compute_g, permutation_type="pairings", alternative="greater", n_resamples=999, rng=0
    ).pvalue
    (p,) = run_association_tests([sites[:, None] == np.arange(5)], labels, np.arange(60))
    assert 0.02 < expected < 0.9
    assert p == pytest.approx(expected, abs=0.04)
