"""The result of a label permutation test (Ojala and Garriga 2010)."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from ..runs.folds import FoldId, Splits
from ..runs.refits import PermutationPlan, RefitStore
from .aggregation import AggregationLevel, PatientIndex
from .bootstrap import compute_nanmean
from .estimates import ResultModel
from .run_data import RunData
from .scores import pool_folds

_TIE_TOLERANCE = 1e-12


class PermutationResult(ResultModel):
    """The observed AUC and its null distribution."""

    auc: float  # with the true labels, over the first `repeats` repeats
    p: float
    permutations: int  # those that are finished and have an AUC
    undefined: int  # those that are finished and have none
    planned: int
    repeats: int
    strata: Sequence[str]
    bins: int | None
    exchangeable_patients: int
    null_mean: float
    null_low: float  # the central 95% of the null distribution
    null_high: float
    null_aucs: Mapping[int, float] = Field(exclude=True)  # by permutation number


def compute_test_auc(
    patients: PatientIndex,
    level: AggregationLevel,
    splits: Splits,
    scores: Mapping[FoldId, np.ndarray],
    within_folds: bool,
) -> float:
    """Return the test statistic: the AUC at `level` of `scores`, [samples, classes] per fold, averaged over repeats.

    `within_folds` is that of `pool_folds`.
    """
    patients = copy.copy(patients)
    patients.bootstrap_weights = np.ones((1, len(patients.ids)))  # the original cohort, with no resample
    pooled = pool_folds(patients, level, splits, scores, within_folds=within_folds)
    return float(compute_nanmean(pooled.bootstrap_aucs.values[:, 0]))


def compute_p_value(observed: float, null_values: np.ndarray) -> float:
    """Return the one-sided p-value of `observed`, which counts among `null_values` (Phipson and Smyth 2010)."""
    return (1 + np.count_nonzero(null_values >= observed - _TIE_TOLERANCE)) / (1 + len(null_values))


def evaluate_permutation_test(run: RunData) -> PermutationResult | None:
    """Return the result of the finished permutations of `run`, or None if there is none or no observed AUC."""
    store = RefitStore(run.directory)
    if not (plan := store.read_plan(PermutationPlan)):
        return None
    folds, finished_names = [fold for fold in run.splits if fold.repeat < plan.repeats], store.list_records()
    if not run.finished_records.keys() >= set(folds):
        return None
    scores = {fold: run.finished_records[fold].scores for fold in folds}
    observed = compute_test_auc(run.patients, run.patients.unit_level, run.splits, scores, bool(run.config.cv.column))
    finished_aucs = {
        number: float(store.read_record(name)["auc"][0])
        for number in range(1, plan.count + 1)
        if (name := plan.get_record_name(number)) in finished_names
    }
    null_aucs = {number: auc for number, auc in finished_aucs.items() if not np.isnan(auc)}
    if np.isnan(observed) or not null_aucs:
        return None
    null_values = np.array(list(null_aucs.values()))
    low, high = np.quantile(null_values, [0.025, 0.975])
    return PermutationResult(
        auc=observed,
        p=compute_p_value(observed, null_values),
        permutations=len(null_aucs),
        undefined=len(finished_aucs) - len(null_aucs),
        planned=plan.count,
        repeats=plan.repeats,
        strata=plan.strata,
        bins=plan.bins,
        exchangeable_patients=plan.exchangeable_patient_count,
        null_mean=null_values.mean(),
        null_low=low,
        null_high=high,
        null_aucs=null_aucs,
    )
