"""Within-class correlation between the score and each confounder.

Among patients with the same diagnosis, a score that depends only on the disease is independent of date and site.
"""

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, stdtr

from ..cohort.covariates import Column
from .bootstrap import compute_nanmean
from .confounders import collect_confounder_columns
from .estimates import ResultModel
from .intervals import SIGNIFICANCE_LEVEL
from .logistic import compute_fractional_ranks
from .run_data import RunData

_CORRELATION_THRESHOLD = 0.3
_MIN_PATIENTS = 10
_MAX_CATEGORIES = 12


class ScoreDependence(ResultModel):
    """A row of dependence.csv."""

    covariate: str
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    patients: int
    correlation: float
    p: float
    suspect: bool  # the correlation is strong, and significant after Bonferroni correction


def compute_score_dependence(run: RunData) -> list[ScoreDependence]:
    """Return one result per confounder and class of `run` that has enough patients, by descending |correlation|."""
    level, mean_scores, tests = run.patients.unit_level, compute_nanmean(run.unit_scores.values), []
    for name, sample_column in collect_confounder_columns(run).items():
        column = sample_column.aggregate_by_group(level.unit_indices)
        for label, class_name in enumerate(run.cohort.classes):
            scores = mean_scores[:, 1 if run.outcome.classes == 2 else label]
            mask = (level.labels == label) & ~np.isnan(scores) & ~np.isnan(column.values)
            count = len(set(level.patient_indices[mask]))
            if run.unit_scores.within_folds:  # otherwise the offset of each fold's model would correlate with the site
                scores = _rank_within_folds(scores, np.where(mask, run.unit_scores.fold_indices[0], -1))
            if count >= _MIN_PATIENTS and (
                test := compute_rank_correlation(scores[mask], column.select_rows(mask), count)
            ):
                tests.append((name, class_name, count, *test))
    results = (
        ScoreDependence(
            covariate=name,
            class_name=class_name,
            patients=count,
            correlation=correlation,
            p=p,
            suspect=abs(correlation) >= _CORRELATION_THRESHOLD and p < SIGNIFICANCE_LEVEL / len(tests),
        )
        for name, class_name, count, correlation, p in tests
    )
    return sorted(results, key=lambda result: -abs(result.correlation))


def _rank_within_folds(scores: np.ndarray, fold_indices: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(scores))
    for mask in np.unique(fold_indices)[:, None] == fold_indices:
        ranks[mask] = compute_fractional_ranks(scores[mask])
    return ranks


def compute_rank_correlation(scores: np.ndarray, column: Column, patient_count: int) -> tuple[float, float] | None:
    """Compute Spearman's correlation or, for a category, the correlation ratio of ranks with a Kruskal–Wallis test.

    Args:
        scores: Scores, [N].
        column: N values, none of them missing.
        patient_count: The sample size of the test.

    Returns:
        The correlation and its p-value, or None if an input is constant or `column` has too many categories.
    """
    categories, indices = np.unique(column.values, return_inverse=True)
    ranks = compute_fractional_ranks(scores)
    if len(categories) < 2 or not np.ptp(ranks):
        return None
    if column.kind != "category":
        rho = float(np.corrcoef(ranks, compute_fractional_ranks(column.values))[0, 1])
        t = abs(rho) * np.sqrt((patient_count - 2) / max(1 - rho**2, 1e-12))
        return rho, float(2 * stdtr(patient_count - 2, -t))
    if len(categories) > min(_MAX_CATEGORIES, patient_count // 2):
        return None
    eta_squared = (np.bincount(indices, ranks) / np.bincount(indices))[indices].var() / ranks.var()
    return float(np.sqrt(eta_squared)), float(chdtrc(len(categories) - 1, (patient_count - 1) * eta_squared))
