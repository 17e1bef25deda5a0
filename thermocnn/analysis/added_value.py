"""The gain in AUC from adding the image model to clinical covariates, on the run's folds.

The combined model is a logistic regression on the covariates and the image model's logit. Training patients get that
logit from inner folds, so no test label leaks into it. The combined model gets only the part of the logit that
the covariates do not predict, so an image that repeats them cannot gain by correcting the clinical model's shape.
"""

import functools
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..cohort.covariates import Column, find_column_name
from ..runs.directory import get_inner_record_name
from ..runs.folds import TEST, FoldId
from ..utils.text import normalize_name
from .bootstrap import BootstrapAucs, run_paired_test
from .estimates import ResultModel, finite_or_none
from .logistic import (
    build_design_matrix,
    build_rank_basis,
    compute_fractional_ranks,
    fit_predict_binary,
    may_hold_codes,
)
from .run_data import RunData
from .scores import OutOfFoldScores, pool_folds

_SCORE_EPSILON = 1e-7
_BASIS_FUNCTION_COUNT = 6
_RESIDUAL_PENALTY = 0.1  # the columns of a one-hot encoding are collinear

ModelInputs = Literal["clinical", "image", "both"]


class AddedValueRow(ResultModel):
    """A row of added_value.csv. `gain` is the AUC minus that of the clinical model."""

    model: ModelInputs
    auc: float | None
    low: float | None
    high: float | None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    p: float | None = None


class AddedValue(ResultModel):
    """The comparison of the clinical, image and combined models."""

    covariates: list[str]
    rows: list[AddedValueRow]  # clinical, image, both
    missing: dict[str, list[int]]  # per covariate and class, the number of samples without a value


class ClinicalScores(NamedTuple):
    """The out-of-fold scores of a model on the `clinical` covariates."""

    balanced: OutOfFoldScores  # for the AUC: as if the classes were equally frequent in every training fold
    risks: OutOfFoldScores  # for the decision curve: at each training fold's prevalence


@functools.lru_cache(maxsize=1)  # the metrics and the charts use the same fits
def fit_clinical_models(run: RunData) -> dict[ModelInputs, ClinicalScores]:
    """Cross-validate "clinical" and "both". Return {} if `clinical` is unset or an inner fold is unfinished."""
    if not run.config.clinical or not all(run.directory.has_fold(get_inner_record_name(fold)) for fold in run.records):
        return {}
    level, columns = run.patients.unit_level, _get_clinical_columns(run)
    scores: dict[ModelInputs, dict[FoldId, np.ndarray]] = {"clinical": {}, "both": {}}
    codes = [
        build_design_matrix(Column("category", column.values))[:, :-1]
        for column in columns.values()
        if may_hold_codes(column, len(run.patients.ids))
    ]
    first_samples, prior_logits = np.unique(level.unit_indices, return_index=True)[1], {}
    for fold in run.records:
        train_mask = run.splits[fold] != TEST
        x = np.column_stack([_encode_covariate(column, train_mask) for column in columns.values()])
        scores["clinical"][fold] = _fit_predict(run, x, train_mask)
        train_indices = first_samples[train_mask[first_samples]]  # one sample per unit
        designs = [x, *(np.column_stack([x, one_hot]) for one_hot in codes)]
        residuals = _residualize(_compute_image_logits(run, fold), designs, train_indices)
        scores["both"][fold] = _fit_predict(run, x, train_mask, residuals)
        train_labels = run.labels[train_indices]
        prior_logits[fold] = logit(np.bincount(train_labels, minlength=run.outcome.classes) / len(train_labels))

    def pool_scores(fold_scores: dict[FoldId, np.ndarray]) -> OutOfFoldScores:
        return pool_folds(run.patients, level, run.splits, fold_scores, within_folds=run.unit_scores.within_folds)

    return {
        model: ClinicalScores(
            pool_scores(by_fold),
            pool_scores({fold: expit(logit(values) + prior_logits[fold]) for fold, values in by_fold.items()}),
        )
        for model, by_fold in scores.items()
    }


def compute_added_value(run: RunData) -> AddedValue | None:
    """Compare the three models of `run`. Return None if `clinical` is unset or an inner fold is unfinished."""
    if not (models := fit_clinical_models(run)):
        return None
    clinical, combined = models["clinical"].balanced.bootstrap_aucs, models["both"].balanced.bootstrap_aucs
    columns = _get_clinical_columns(run)
    return AddedValue(
        covariates=list(columns),
        rows=[
            _build_row("clinical", clinical),
            _build_row("image", run.unit_scores.bootstrap_aucs, clinical),
            _build_row("both", combined, clinical),
        ],
        missing={
            name: np.bincount(run.labels, np.isnan(column.values), run.outcome.classes).astype(int).tolist()
            for name, column in columns.items()
        },
    )


def _get_clinical_columns(run: RunData) -> dict[str, Column]:
    names = [find_column_name(name, run.covariates) or normalize_name(name) for name in run.config.clinical]
    return {name: run.covariates.get(name) or run.covariates[f"{name}_covariate"] for name in names}


def _build_row(model: ModelInputs, aucs: BootstrapAucs, reference: BootstrapAucs | None = None) -> AddedValueRow:
    auc = aucs.estimate_auc()
    row = AddedValueRow(model=model, auc=auc.mean, low=auc.low, high=auc.high)
    if reference is None:
        return row
    gain, low, high, p = map(finite_or_none, run_paired_test(aucs, reference))
    return AddedValueRow(**row.to_dict(), gain=gain, gain_low=low, gain_high=high, p=p)


def _encode_covariate(column: Column, train_mask: np.ndarray) -> np.ndarray:
    """Return [samples, D], standardized on `train_mask`, with the training mean imputed for missing values.

    A number also gets basis functions of its rank, so that the risk need not be monotonic in it.
    There is no missing-value indicator, because it would describe the record keeping and not the patient.
    """
    is_missing = np.isnan(column.values)
    if not (fit_mask := train_mask & ~is_missing).any():
        return np.zeros((len(is_missing), 1))
    if column.kind == "category":
        x = (column.values[:, None] == np.unique(column.values[fit_mask])).astype(float)
    else:
        basis = build_rank_basis(compute_fractional_ranks(column.values), _BASIS_FUNCTION_COUNT)
        x = np.column_stack([column.values / (column.values[fit_mask].std() or 1.0), basis])
    return np.where(is_missing[:, None], 0, x - x[fit_mask].mean(0))


def _compute_image_logits(run: RunData, fold: FoldId) -> np.ndarray:
    """Return the logit of each sample's unit, [samples, classes]: from `fold` for test, from inner folds otherwise."""
    is_test, level = (run.splits[fold] == TEST)[:, None], run.patients.unit_level
    scores = np.where(is_test, run.records[fold].scores, run.directory.read_fold(get_inner_record_name(fold)).scores)
    return logit(level.aggregate_scores(scores).clip(_SCORE_EPSILON, 1 - _SCORE_EPSILON))[level.unit_indices]


def _fit_predict(
    run: RunData, x: np.ndarray, train_mask: np.ndarray, image_features: np.ndarray | None = None
) -> np.ndarray:
    """Return probabilities [samples, classes]. Each unit has total weight 1, whatever its number of samples."""
    unit_indices = run.patients.unit_level.unit_indices
    weights = (train_mask / np.bincount(unit_indices)[unit_indices])[None]
    probabilities = np.zeros((len(x), run.outcome.classes))
    for label in run.outcome.get_score_columns(run.cohort.classes).values():
        features = x if image_features is None else np.column_stack([x, image_features[:, label]])
        probabilities[:, label] = fit_predict_binary(features, (run.labels == label).astype(int), weights)[0]
    if run.outcome.classes == 2:
        probabilities[:, 0] = 1 - probabilities[:, 1]
    return probabilities


def _residualize(values: np.ndarray, designs: list[np.ndarray], train_indices: np.ndarray) -> np.ndarray:
    """Standardize `values` [samples, classes], and subtract a ridge regression; both are fitted on `train_indices`.

    The regression uses the one of `designs`, each [samples, D], with the lowest generalized cross-validation error.
    """
    std = values[train_indices].std(0)
    values, fits = (values - values[train_indices].mean(0)) / np.where(std > 0, std, 1), []
    for design in designs:
        x = design - design[train_indices].mean(0)
        train_x = x[train_indices]
        projection = np.linalg.solve(train_x.T @ train_x + _RESIDUAL_PENALTY * np.eye(x.shape[1]), train_x.T)
        residuals = values - x @ (projection @ values[train_indices])
        residual_dof = len(train_x) - np.vdot(projection, train_x.T)
        fits.append(((residuals[train_indices] ** 2).sum() / residual_dof**2, residuals))
    return min(fits, key=lambda fit: fit[0])[1]
