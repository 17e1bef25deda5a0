"""The AUC over pairs of patients who are matched on a covariate."""

import numpy as np

from ..cohort.covariates import Column
from .binary_scores import BinaryScores
from .bootstrap import compute_bootstrap_variance, compute_nanmean
from .estimates import ResultModel
from .intervals import AucVarianceModel, compute_auc_interval
from .scores import OutOfFoldScores

EXACT_WINDOW = "equal"

_MIN_PAIRS, _MIN_PATIENTS_PER_CLASS = 20, 5
_DATE_WINDOW_STD_FRACTION = 0.25


class MatchedAuc(ResultModel):
    """The model's AUC over matched pairs of a positive and a negative patient."""

    window: str  # EXACT_WINDOW, or the caliper, as in "within 90 days"
    pairs: int
    cases: int  # positive patients in at least one pair
    controls: int  # negative patients in at least one pair
    matched_auc: float | None  # None if there are too few pairs
    matched_low: float | None = None
    matched_high: float | None = None


def compute_matched_auc(scores: OutOfFoldScores, column: Column, window: float | None = None) -> MatchedAuc:
    """Compute the concordance of `scores` over matched pairs. Multiclass results are macro-averaged.

    Args:
        scores: The model's scores.
        column: The covariate to match on, with one value per sample.
        window: The maximum difference within a pair, or None for the default of `column`. Categories match exactly.
    """
    window = _get_default_window(column) if window is None or column.kind == "category" else window
    column = column.aggregate_by_group(scores.level.unit_indices)
    by_class = [_bootstrap_matched_auc(binary, column, window) for binary in scores.one_vs_rest.values()]
    defined = [(aucs, counts) for aucs, counts in by_class if aucs is not None]
    pairs, cases, controls = np.array([counts for _, counts in defined or by_class]).T
    result = MatchedAuc(
        window=EXACT_WINDOW if window == 0 else f"within {window:g}{' days' if column.kind == 'date' else ''}",
        pairs=int(pairs.sum()),
        cases=int(cases.sum()),
        controls=int(controls.max()),
        matched_auc=None,
    )
    if not defined:
        return result
    values = compute_nanmean(np.array([aucs for aucs, _ in defined]))
    model = AucVarianceModel.from_weighted_mean(
        [AucVarianceModel.from_counts(*counts[1:]) for _, counts in defined], [1.0] * len(defined)
    )
    variance = scores.bootstrap_aucs.variance_inflation * compute_bootstrap_variance(values)
    low, high = compute_auc_interval(values[0], variance, model)
    return result.model_copy(update={"matched_auc": float(values[0]), "matched_low": low, "matched_high": high})


def _get_default_window(column: Column) -> float:
    """Return the default caliper of `column`, narrowed for dates that span a short period."""
    if column.kind != "date":
        return column.default_window
    return min(column.default_window, int(_DATE_WINDOW_STD_FRACTION * np.nanstd(column.values)))


def _balance_pairs(case_values: np.ndarray, control_values: np.ndarray, window: float) -> np.ndarray:
    """Return weights [pairs] under which the case has the higher covariate value as often as the control.

    Within any caliper the case tends to lie on one side, so a score that only repeats the covariate would still win
    most pairs. Pairs are therefore binned by their midpoint, and in each bin the more frequent direction is weighted
    down to the other. A score that is monotonic in the covariate within each bin then has an AUC of exactly 0.5.
    """
    if not window or not len(case_values):
        return np.ones(len(case_values))
    bins = np.unique((case_values + control_values) // (2 * window), return_inverse=True)[1]
    directions = np.sign(case_values - control_values).astype(int) + 1
    counts = np.bincount(3 * bins + directions, minlength=3 * (bins.max() + 1)).reshape(-1, 3)
    return np.where(directions == 1, 1, np.minimum(counts[:, 0], counts[:, 2])[bins] / counts[bins, directions])


def _bootstrap_matched_auc(scores: BinaryScores, column: Column, window: float) -> tuple[np.ndarray | None, list[int]]:
    """Return the AUC [1 + resamples] or None if pairs are too few, and the counts of pairs, cases and controls."""
    patient_indices, (cases, controls, concordance) = scores.level.patient_indices, scores.concordance
    is_matched = (column.compute_distances(cases, controls) <= window) & ~np.isnan(concordance)
    is_matched &= patient_indices[cases, None] != patient_indices[controls]
    rows, columns = is_matched.nonzero()
    pair_weights = np.zeros(is_matched.shape)
    pair_weights[rows, columns] = _balance_pairs(column.values[cases[rows]], column.values[controls[columns]], window)
    is_matched = pair_weights > 0
    counts = [len(set(patient_indices[units[is_matched.any(axis)]])) for units, axis in ((cases, 1), (controls, 0))]
    if (pair_count := int(is_matched.sum())) < _MIN_PAIRS or min(counts) < _MIN_PATIENTS_PER_CLASS:
        return None, [pair_count, *counts]
    case_weights, control_weights = (
        scores.patients.bootstrap_weights[:, patient_indices[units]] for units in (cases, controls)
    )
    concordant, total = (
        (case_weights @ matrix * control_weights).sum(1)
        for matrix in (np.where(is_matched, concordance * pair_weights, 0), pair_weights)
    )
    return concordant / np.where(total > 0, total, np.nan), [pair_count, *counts]
