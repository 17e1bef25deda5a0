"""Training weights that count each patient once, and optionally make a covariate independent of the label."""

import numpy as np

from ..analysis.logistic import build_design_matrix, fit_predict_proba
from ..analysis.metrics import compute_auc
from ..cohort.cohort import Cohort
from ..cohort.covariates import Column
from ..config.schema import BalanceConfig
from ..errors import UserError

_MIN_PAIR_COUNT = 2
_MIN_SAMPLES_FOR_FIT = 40  # a fit to fewer samples can separate the classes by chance
_MAX_COVARIATE_AUC = 0.9995  # above this, the classes do not overlap in the covariate


def compute_patient_weights(cohort: Cohort, is_included: np.ndarray) -> np.ndarray:
    """Return sample weights [samples] with an equal sum for each patient, and 0 outside the mask `is_included`.

    A patient with several labels counts once for each. The positive weights have a mean of 1, and are exactly 1 if all
    patients have the same number of samples.
    """
    weights = np.zeros(len(is_included))
    if is_included.any():
        patient_indices = np.unique(cohort.patients[is_included], return_inverse=True)[1]
        unit_indices = patient_indices * len(cohort.class_names) + cohort.labels[is_included]
        sample_counts = np.bincount(unit_indices)[unit_indices]
        relative_weights = sample_counts.max() / sample_counts
        weights[is_included] = relative_weights / relative_weights.mean()
    return weights


def compute_class_counts(cohort: Cohort, weights: np.ndarray) -> np.ndarray:
    """Return the number of patients in each class [classes] under the training `weights` [samples]."""
    patient_count = len(set(zip(cohort.patients[weights > 0], cohort.labels[weights > 0], strict=True)))
    return (np.bincount(cohort.labels, weights, len(cohort.class_names)) * patient_count / weights.sum()).round(9)


def resample_by_weight(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return N indices into the positive `weights` [N] by systematic resampling, for a model that takes no weights.

    Each index occurs in proportion to its weight, rounded up or down. Equal weights give each index once.
    """
    if (weights == weights[0]).all():
        return np.arange(len(weights))
    edges = np.cumsum(weights, dtype=float)
    return np.searchsorted(edges / edges[-1], (rng.random() + np.arange(len(weights))) / len(weights))


def compute_training_weights(balance: BalanceConfig, cohort: Cohort, is_training: np.ndarray) -> np.ndarray:
    """Return the sample weights [samples] that `balance` specifies.

    Only samples in the mask `is_training` [samples] are read or weighted. The positive weights have a mean of 1.
    """
    weights = compute_patient_weights(cohort, is_training)
    if balance.covariate is None:
        return weights
    column = cohort.covariate(balance.covariate, "balance.covariate").select_rows(is_training)
    labels = cohort.labels[is_training]
    if balance.method == "reweight":
        weights[is_training] = _compute_overlap_weights(column, labels, weights[is_training])
    elif labels.max() > 1:
        raise UserError("balance.method=match pairs two classes. For more, set balance.method=reweight.")
    else:
        weights[is_training] *= _select_matched_samples(balance, column, labels, cohort.patients[is_training])
    return weights / weights[weights > 0].mean()


def validate_covariate_overlap(balance: BalanceConfig, cohort: Cohort) -> None:
    """Raise `UserError` if `balance.covariate` separates the classes of `cohort` perfectly."""
    if (compute_residual_auc(balance, cohort, np.ones(len(cohort.samples))) or 0) >= _MAX_COVARIATE_AUC:
        raise UserError(
            f"balance.covariate={balance.covariate} cannot work: the classes do not overlap in it, so no weights can "
            "balance it. Balancing needs patients of different classes with similar values."
        )


def compute_residual_auc(balance: BalanceConfig, cohort: Cohort, weights: np.ndarray) -> float | None:
    """Return the AUC of `balance.covariate` under the training `weights` [samples], or None if it is not set."""
    if balance.covariate is None:
        return None
    is_included = weights > 0
    column, labels = (
        cohort.covariate(balance.covariate, "balance.covariate").select_rows(is_included),
        cohort.labels[is_included],
    )
    return _compute_covariate_auc(column, labels, weights[is_included])


def _predict_class_probabilities(column: Column, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return fit_predict_proba(build_design_matrix(column), labels, weights[None], labels.max() + 1)[0]


def _compute_covariate_auc(column: Column, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return the highest one-vs-rest AUC of the covariate's values or of a logistic fit to them."""
    aucs = []
    for label, probabilities in enumerate(_predict_class_probabilities(column, labels, np.ones(len(labels))).T):
        rankings = [probabilities]
        if column.kind != "category" and not np.isnan(column.values).any():
            rankings = [column.values, -column.values, *(rankings if len(labels) >= _MIN_SAMPLES_FOR_FIT else [])]
        aucs += [compute_auc((labels == label).astype(int), ranking, weights) for ranking in rankings]
    return float(max(aucs))


def _compute_overlap_weights(column: Column, labels: np.ndarray, patient_weights: np.ndarray) -> np.ndarray:
    """Return overlap weights (Li, Morgan and Zaslavsky 2018; Li and Li 2019), which sum to 1 in each class."""
    inverse_probabilities = 1 / np.maximum(_predict_class_probabilities(column, labels, patient_weights), 1e-12)
    weights = patient_weights * inverse_probabilities[np.arange(len(labels)), labels] / inverse_probabilities.sum(1)
    return weights / np.bincount(labels, weights)[labels]


def _select_matched_samples(
    balance: BalanceConfig, column: Column, labels: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    """Return the mask of samples in a maximum one-to-one case–control matching with minimal total distance."""
    from scipy.optimize import linear_sum_assignment

    patient_labels = np.stack([np.unique(patients, return_inverse=True)[1], labels], 1)
    units, unit_indices = np.unique(patient_labels, axis=0, return_inverse=True)
    column = column.aggregate_by_group(unit_indices.ravel())
    window = column.default_window if balance.window is None else balance.window
    cases, controls = np.flatnonzero(units[:, 1] == 1), np.flatnonzero(units[:, 1] == 0)
    distances = column.compute_distances(cases, controls)
    rows, columns = linear_sum_assignment(np.where(distances <= window, distances, (window + 1) * len(units)))
    is_within_window = distances[rows, columns] <= window
    if is_within_window.sum() < _MIN_PAIR_COUNT:
        raise UserError(
            f"balance.method=match: a training fold has only {is_within_window.sum()} case–control pairs "
            f"within {window:g} on {balance.covariate}. Increase balance.window, or set balance.method=reweight."
        )
    return np.isin(unit_indices.ravel(), [cases[rows[is_within_window]], controls[columns[is_within_window]]])
