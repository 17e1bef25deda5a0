"""Confounder baselines: logistic regressions on one non-thermal feature each, cross-validated on all patients."""

from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ..cohort.covariates import Column
from ..runs.folds import TEST, TRAIN, FoldId, Splits, compute_patient_strata, derive_seed
from ..utils.text import normalize_name
from .association import MAX_PATIENTS_PER_CLASS, run_association_tests
from .bootstrap import BootstrapAucs, run_paired_test
from .estimates import ResultModel, finite_or_none
from .intervals import SIGNIFICANCE_LEVEL
from .logistic import build_design_matrix, fit_predict_proba, may_hold_codes, standardize_features
from .matching import MatchedAuc, compute_matched_auc
from .run_data import RunData
from .scores import pool_folds

_RETAINED_AUC_THRESHOLD = 0.6  # as a fraction of the reference AUC − 0.5
_FILE_ATTRIBUTES = ("format", "decimals", "side", "frames")
_DEFAULT_FOLD_COUNT = 5
_MAX_SIZE_CATEGORIES = 10


class SkipReason(StrEnum):
    """Why a baseline has no AUC. The values are written to controls.csv."""

    CONSTANT_FEATURE = "it is the same for every sample"
    TOO_FEW_PATIENTS = "it needs two classes with at least two patients each"


class Baseline(ResultModel):
    """A row of controls.csv."""

    control: str  # the name of the confounder
    auc: float | None
    low: float | None
    high: float | None
    suspect: bool  # the confounder is significantly associated with the label
    p_chance: float | None = None  # of that association, adjusted for the number of baselines
    p: float | None = None  # of the paired test against the model
    rivals: bool | None = None  # `suspect`, near the model's AUC and not significantly below; None without a model
    not_run: SkipReason | None = None

    @property
    def is_shortcut(self) -> bool:
        """Whether the confounder could explain the model's AUC or, without a model, separates the classes."""
        return self.suspect if self.rivals is None else self.rivals


class MatchedBaseline(MatchedAuc, Baseline):
    """A baseline on a single column, with the model's AUC matched on that column."""


class _Encoding(NamedTuple):
    """One representation of a confounder."""

    column: Column | None  # to match on; None for a feature vector
    x: np.ndarray  # [samples, D]: the input of the logistic regression
    tested_features: list[np.ndarray]  # each [samples, D'], for one association test


def retains_auc(auc: float | None, reference_auc: float | None) -> bool:
    """Return True if `auc` has at least 60% of the margin of `reference_auc` over 0.5. None counts as 0.5."""
    return (0.5 if auc is None else auc) - 0.5 >= _RETAINED_AUC_THRESHOLD * ((reference_auc or 0.5) - 0.5)


def collect_confounder_columns(run: RunData) -> dict[str, Column]:
    """Return the user's covariates and the non-constant file attributes of `run`, each with one value per sample."""
    patient_indices = run.patients.image_level.patient_indices
    shapes = list(zip(run.get_column("width"), run.get_column("height"), strict=True))
    is_categorical = len(set(shapes)) <= _MAX_SIZE_CATEGORIES
    sizes = [f"{width}×{height}" if is_categorical else str(int(width) * int(height)) for width, height in shapes]
    mask_counts = np.bincount(patient_indices, np.array(run.get_column("masks"), float))
    attributes = {
        "size": Column.parse(sizes),
        **{name: Column.parse(run.get_column(name)) for name in (*_FILE_ATTRIBUTES, *run.cohort.traits)},
        "images": Column("number", np.bincount(patient_indices)[patient_indices].astype(float)),
        "masks": Column("number", mask_counts[patient_indices]),
        "views": _build_views_column(run),
    }
    reserved = (*attributes, *run.sample_arrays.features)
    covariates = {f"{name}_covariate" if name in reserved else name: column for name, column in run.covariates.items()}
    return covariates | {name: column for name, column in attributes.items() if not column.is_constant}


def _build_views_column(run: RunData) -> Column:
    """Encode each patient's set of views and sides, since a missing view can correlate with the label."""
    views, patient_ids = defaultdict(set), run.get_column("patient")
    for patient_id, view, side in zip(patient_ids, run.get_column("view"), run.get_column("side"), strict=True):
        views[patient_id].add(f"{view} {side}")
    return Column.parse([f"views {sorted(views[patient_id])}" for patient_id in patient_ids])


def evaluate_baselines(run: RunData) -> list[Baseline]:
    """Return one baseline per confounder of `run`, by descending AUC, with the skipped ones last."""
    splits, encodings = _create_baseline_splits(run), _encode_confounders(run)
    skipped = [name for name, (default, *_) in encodings.items() if not (splits and np.ptp(default.x, 0).any())]
    encodings = {name: variants for name, variants in encodings.items() if name not in skipped}
    feature_sets = [x for variants in encodings.values() for variant in variants for x in variant.tested_features]
    p_values = iter(run_association_tests(feature_sets, run.labels, run.patients.image_level.patient_indices))
    # The permutation test subsamples a large class, and cannot see labels that vary within a patient.
    unit_labels = run.patients.unit_level.labels
    needs_interval = (
        len(unit_labels) > len(run.patients.ids) or int(np.bincount(unit_labels).max()) > MAX_PATIENTS_PER_CLASS
    )

    baselines = []
    for name, variants in encodings.items():
        variant_p_values = [min([next(p_values) for _ in variant.tested_features]) for variant in variants]
        fits = [
            (_cross_validate_baseline(run, splits, variant.x), variant.column)
            for variant, p in zip(variants, variant_p_values, strict=True)
            if variant is variants[0] or p <= SIGNIFICANCE_LEVEL
        ]
        aucs, column = max(fits, key=lambda fit: fit[0].values[0, 0])
        auc, p_chance = aucs.estimate_auc(SIGNIFICANCE_LEVEL / len(encodings)), min(variant_p_values)  # Bonferroni
        suspect = p_chance <= SIGNIFICANCE_LEVEL or (needs_interval and (auc.low or 0) > 0.5)
        baseline = Baseline(control=name, auc=auc.mean, low=auc.low, high=auc.high, suspect=suspect, p_chance=p_chance)
        baselines.append(_compare_with_model(run, baseline, aucs, column) if run.repeats else baseline)
    reason = SkipReason.CONSTANT_FEATURE if splits else SkipReason.TOO_FEW_PATIENTS
    return sorted(baselines, key=lambda baseline: -(baseline.auc or 0)) + [
        Baseline(control=name, auc=None, low=None, high=None, suspect=False, not_run=reason) for name in skipped
    ]


def _encode_confounders(run: RunData) -> dict[str, list[_Encoding]]:
    """Return the encodings of each confounder of `run`, the default one first."""
    encodings = {}
    for name, column in collect_confounder_columns(run).items():
        encodings[name] = [_encode_column(column)]
        if may_hold_codes(column, len(run.patients.ids)):
            encodings[name].append(_encode_column(Column("category", column.values)))
    for name, values in run.sample_arrays.features.items():
        # Standardizing the silhouette would amplify its rarely covered pixels, and overfit.
        x = values if name == "silhouette" else standardize_features(values)
        encodings[name] = [_Encoding(None, x, [x])]
    return encodings


def _encode_column(column: Column) -> _Encoding:
    x = build_design_matrix(column)
    if column.kind == "category":
        return _Encoding(column, x, [np.column_stack([x, ~x.any(1)]) > 0])  # rare categories form one more
    # Tested together, the trend's larger variance would hide the curvature.
    trend = np.column_stack([x[:, [0, -1]], np.ones(len(x))])
    return _Encoding(column, x, [trend, x - trend @ np.linalg.lstsq(trend, x)[0]])


def _cross_validate_baseline(run: RunData, splits: Splits, x: np.ndarray) -> BootstrapAucs:
    probabilities = fit_predict_proba(x, run.labels, np.stack(list(splits.values())) != TEST, run.outcome.classes)
    fold_scores = dict(zip(splits, probabilities.round(9), strict=True))  # rounding preserves ties
    # Across folds, a tie would be broken against the test patient's class, which their model has seen less of.
    return pool_folds(run.patients, run.patients.unit_level, splits, fold_scores, within_folds=True).bootstrap_aucs


def _compare_with_model(run: RunData, baseline: Baseline, aucs: BootstrapAucs, column: Column | None) -> Baseline:
    """Add to `baseline` the paired test against the model and, if there is a `column`, the matched AUC."""
    model_aucs = run.unit_scores.bootstrap_aucs
    test = run_paired_test(model_aucs, aucs, same_folds=False)
    is_model_better = test.difference > 0 and test.p < SIGNIFICANCE_LEVEL
    rivals = baseline.suspect and not is_model_better and retains_auc(baseline.auc, model_aucs.estimate_auc().mean)
    baseline = Baseline(**baseline.to_dict(), p=finite_or_none(test.p), rivals=rivals)
    if column is None:
        return baseline
    windows = {normalize_name(name): window for name, window in (run.config.report.windows or {}).items()}
    matched = compute_matched_auc(run.unit_scores, column, windows.get(normalize_name(baseline.control)))
    return MatchedBaseline(**baseline.to_dict(), **matched.to_dict())


def _create_baseline_splits(run: RunData) -> Splits:
    """Return stratified folds of all patients of `run`, or {} if a class is too small.

    A study's own folds would hide a confounder: a held-out site is an unseen category, and a holdout has few patients.
    """
    patient_indices = run.patients.image_level.patient_indices
    patient_counts = [len(set(patient_indices[run.labels == label])) for label in np.unique(run.labels)]
    fold_count = min(_DEFAULT_FOLD_COUNT, *patient_counts)
    if len(patient_counts) < 2 or fold_count < 2:
        return {}
    strata, patient_indices = compute_patient_strata(patient_indices, run.labels, fold_count)
    # scikit-learn's splitter is slow to import.
    order = np.lexsort((np.random.default_rng(derive_seed(run.config.seed, 0)).random(len(strata)), strata))
    folds = (order.argsort() % fold_count)[patient_indices]
    return {FoldId(0, fold): np.where(folds == fold, TEST, TRAIN) for fold in range(fold_count)}
