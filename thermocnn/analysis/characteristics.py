"""Descriptive statistics of a cohort: the participant flow and the covariates by class."""

import itertools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaln

from ..cohort.covariates import Column
from .dependence import compute_rank_correlation
from .run_data import RunData

_MAX_COMPARED_CATEGORIES = 50


class CohortFlow(NamedTuple):
    """The counts of a participant flow diagram."""

    found_count: int  # samples before exclusions
    exclusion_counts: list[tuple[str, int]]  # by reason, most frequent first
    sample_count: int
    id_count: int  # patient ids before those with duplicate images were merged
    patient_count: int


class CovariateStatistics(NamedTuple):
    """A covariate over patients. Axis 0 of each array is the class, with the whole cohort last."""

    missing_counts: np.ndarray  # [classes + 1]
    quartiles: np.ndarray  # [classes + 1, 3]; NaN for a category
    category_counts: np.ndarray  # [classes + 1, categories]
    p: float  # of no difference between the classes; NaN if undefined
    standardized_difference: float  # absolute; the largest over pairs of classes; NaN if undefined


def count_patients_by_class(run: RunData) -> list[int]:
    """Return the number of patients in each class of `run`. A patient with several labels counts in each."""
    patient_indices = run.patients.image_level.patient_indices
    return [len(np.unique(patient_indices[run.labels == label])) for label in range(run.outcome.classes)]


def compute_cohort_flow(run: RunData) -> CohortFlow:
    """Count the samples and patients of `run` before and after exclusion and merging."""
    reasons = Counter(
        "a duplicate of another image" if exclusion.is_duplicate else exclusion.reason for exclusion in run.exclusions
    )
    ids = {
        original or merged
        for original, merged in zip(run.get_column("listed_patient"), run.get_column("patient"), strict=True)
    }
    sample_count = len(run.labels)
    return CohortFlow(
        sample_count + reasons.total(), reasons.most_common(), sample_count, len(ids), len(run.patients.ids)
    )


def compute_covariate_statistics(run: RunData, column: Column) -> CovariateStatistics:
    """Summarize `column`, which has one value per sample of `run`. Each patient counts once."""
    level = run.patients.unit_level
    unit_values = column.aggregate_by_group(level.unit_indices).values
    groups = [
        *(unit_values[level.labels == label] for label in range(run.outcome.classes)),
        column.aggregate_by_group(run.patients.image_level.patient_indices).values,
    ]
    quartiles, counts = np.full((len(groups), 3), np.nan), np.zeros((len(groups), len(column.levels)), int)
    for index, values in enumerate(group[~np.isnan(group)] for group in groups):
        if column.kind == "category":
            counts[index] = np.bincount(values.astype(int), minlength=len(column.levels))
        elif len(values):
            quartiles[index] = np.quantile(values, (0.25, 0.5, 0.75))
    # The tests require independent observations, which the units of one patient are not.
    is_independent = len(level.labels) == len(run.patients.ids)
    is_categorical, is_comparable = column.kind == "category", len(column.levels) <= _MAX_COMPARED_CATEGORIES
    by_class = [group[~np.isnan(group)] for group in groups[:-1]]
    return CovariateStatistics(
        np.array([np.isnan(group).sum() for group in groups]),
        quartiles,
        counts,
        compute_class_difference_p(by_class, is_categorical) if is_comparable and is_independent else math.nan,
        compute_standardized_difference(by_class, is_categorical) if is_comparable else math.nan,
    )


def compute_class_difference_p(groups: list[np.ndarray], is_categorical: bool) -> float:
    """Return the p-value of no difference between `groups` of values, or NaN if fewer than two have any.

    Numbers get the Kruskal–Wallis test, which for two groups is the Mann–Whitney test. Categories get Fisher's exact
    test in a 2×2 table, and Pearson's χ² test otherwise. `scipy.stats` is slow to import.
    """
    groups = [group for group in groups if len(group)]
    if len(groups) < 2 or len(categories := np.unique(values := np.concatenate(groups))) < 2:
        return math.nan
    if not is_categorical:
        group_indices = np.repeat(np.arange(len(groups), dtype=float), list(map(len, groups)))
        test = compute_rank_correlation(values, Column("category", group_indices), len(values))
        return test[1] if test else math.nan
    table = np.array([(group[:, None] == categories).sum(0) for group in groups])
    row_totals, column_totals = table.sum(1), table.sum(0)
    if table.shape != (2, 2):
        expected = np.outer(row_totals, column_totals) / len(values)
        return float(chdtrc((len(table) - 1) * (len(categories) - 1), ((table - expected) ** 2 / expected).sum()))
    # Each table with the same margins is the observed one plus a multiple of this pattern.
    shifts = np.arange(-table.diagonal().min(), min(table[0, 1], table[1, 0]) + 1)
    log_weights = -gammaln(table + shifts[:, None, None] * np.array([[1, -1], [-1, 1]]) + 1).sum((1, 2))
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[weights <= weights[shifts == 0] * (1 + 1e-7)].sum() / weights.sum())


def compute_standardized_difference(groups: list[np.ndarray], is_categorical: bool) -> float:
    """Return the largest absolute standardized difference between two of `groups` (Yang and Dalton 2012).

    It is infinite for groups that share no category, and NaN if fewer than two groups have two values each.
    """
    groups = [group[:, None] for group in groups if len(group) > 1]
    if is_categorical and groups:
        categories = np.unique(np.concatenate(groups))
        groups = [(group == categories).astype(float) for group in groups]
    differences = []
    for first, second in itertools.combinations(groups, 2):
        difference = first.mean(0) - second.mean(0)
        covariances = [np.atleast_2d(np.cov(group.T, ddof=0 if is_categorical else 1)) for group in (first, second)]
        covariance = np.mean(covariances, 0)
        solution = np.linalg.pinv(covariance, 1e-10, hermitian=True) @ difference
        is_finite = np.allclose(covariance @ solution, difference)
        differences.append(math.sqrt(max(difference @ solution, 0)) if is_finite else math.inf)
    return max(differences, default=math.nan)
