"""The tests and standardized differences of the cohort table."""

import numpy as np
import pytest
from scipy import stats

from thermocnn.analysis.characteristics import compute_class_difference_p, compute_standardized_difference


@pytest.mark.parametrize("seed", range(5))
def test_p_values_match_scipy(seed):
    rng = np.random.default_rng(seed)
    groups = [rng.integers(3, size=size).astype(float) for size in (12, 25, 18)]
    table = np.array([np.bincount(group.astype(int), minlength=3) for group in groups])
    assert compute_class_difference_p(groups, True) == pytest.approx(stats.chi2_contingency(table).pvalue)
    assert compute_class_difference_p(groups, False) == pytest.approx(stats.kruskal(*groups).pvalue)
    expected = stats.fisher_exact(np.c_[table[:2, 0], table[:2, 1:].sum(1)]).pvalue
    assert compute_class_difference_p([group > 0 for group in groups[:2]], True) == pytest.approx(expected)


def test_standardized_differences_match_their_definitions():
    first, second = np.array([1.0, 2, 3, 6]), np.array([4.0, 6, 8])
    assert compute_standardized_difference([first, second], False) == pytest.approx(3 / np.sqrt((14 / 3 + 4) / 2))
    expected = (2 / 3 - 1 / 4) / np.sqrt((3 / 16 + 2 / 9) / 2)
    assert compute_standardized_difference([first > 5, second > 5], True) == pytest.approx(expected)
    assert compute_standardized_difference([np.zeros(3), np.ones(3)], True) == np.inf
