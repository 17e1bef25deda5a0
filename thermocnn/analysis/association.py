"""A permutation test of the association between each of several feature sets and the patients' labels."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

_PERMUTATION_COUNT = 1999
MAX_PATIENTS_PER_CLASS = 300  # bounds the cost; in a larger cohort, a baseline's interval is as sensitive


def run_association_tests(
    feature_sets: Sequence[np.ndarray], labels: np.ndarray, patient_indices: np.ndarray
) -> list[float]:
    """Test each feature set by permuting patients, with the min-p adjustment of Westfall and Young.

    Features X and one-hot labels Y are averaged within each patient. Numbers get Goeman's global test, whose statistic
    is ‖XᵀY‖² for centered X. Categories get the G-test of the contingency table XᵀY, which has more power if a class
    is rare.

    Args:
        feature_sets: Each [samples, D]: numbers, or Boolean one-hot categories.
        labels: Integer labels, [samples].
        patient_indices: The patient of each sample, [samples], from 0.

    Returns:
        The p-value of each feature set, adjusted for all of them.
    """
    if not feature_sets:
        return []
    averaging = csr_array((1 / np.bincount(patient_indices)[patient_indices], (patient_indices, range(len(labels)))))
    y = averaging @ (labels[:, None] == np.unique(labels)).astype(float)
    shuffled = np.random.default_rng(0).permutation(len(y))
    selected = np.concatenate(
        [shuffled[y[shuffled].argmax(1) == label][:MAX_PATIENTS_PER_CLASS] for label in range(y.shape[1])]
    )
    x = np.column_stack([averaging[selected] @ features for features in feature_sets])
    widths = [features.shape[1] for features in feature_sets]
    is_category = np.repeat([features.dtype == bool for features in feature_sets], widths)
    x, permutations = x - x.mean(0) * ~is_category, _generate_permutations(len(selected))
    tables = [np.abs(column[permutations] @ x) for column in y[selected].T]  # each [1 + permutations, features]
    terms = functools.reduce(np.add, (np.where(is_category, xlogy(table, table), table**2) for table in tables))
    statistics = np.add.reduceat(terms, np.cumsum([0, *widths[:-1]]), 1).T.round(6)  # rounding preserves ties
    exceedance_counts = np.stack([len(row) - np.searchsorted(np.sort(row), row) for row in statistics])
    return (exceedance_counts.min(0) <= exceedance_counts[:, :1]).mean(1).tolist()


@functools.lru_cache(maxsize=1)
def _generate_permutations(size: int) -> np.ndarray:
    """Return [1 + permutations, size]. Row 0 is the identity."""
    permutations = np.tile(np.arange(size, dtype=np.int32), (1 + _PERMUTATION_COUNT, 1))
    permutations[1:] = np.random.default_rng(0).permuted(permutations[1:], axis=1)
    return permutations
