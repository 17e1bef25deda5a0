"""The AUC as a function of the number of training patients."""

from collections.abc import Sequence

import numpy as np

from ..runs.folds import TRAIN, VAL
from ..runs.refits import LearningCurvePlan, RefitStore
from .bootstrap import run_paired_test
from .estimates import ResultModel, finite_or_none
from .run_data import RunData


class LearningCurvePoint(ResultModel):
    """The AUC at one training size, and its paired difference from that at the full size, with 95% CIs."""

    fraction: float
    patients: float  # training and validation patients, averaged over the folds
    auc: float | None
    low: float | None
    high: float | None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None


class LearningCurveResult(ResultModel):
    """A learning curve over the repeats that are finished at every size."""

    repeats: int
    planned_repeats: int
    points: Sequence[LearningCurvePoint]  # ascending; the last is the study itself


def evaluate_learning_curve(run: RunData) -> LearningCurveResult | None:
    """Return the learning curve of `run`, or None if no repeat is finished at every size."""
    store, level = RefitStore(run.directory), run.patients.unit_level
    if not (plan := store.read_plan(LearningCurvePlan)):
        return None
    finished_names = store.list_records()
    planned_repeats = {fold.repeat for fold in run.splits}
    repeats = {
        repeat
        for repeat in planned_repeats - {fold.repeat for fold in run.splits if fold not in run.finished_records}
        if all(plan.get_record_name(fraction, repeat) in finished_names for fraction in plan.fractions)
    }
    if not repeats:
        return None
    folds = [fold for fold in run.splits if fold.repeat in repeats]
    full_aucs = run.pool_scores(level, {fold: run.finished_records[fold].scores for fold in folds}).bootstrap_aucs
    points = []
    for fraction in plan.fractions:
        records = {repeat: store.read_record(plan.get_record_name(fraction, repeat)) for repeat in repeats}
        aucs = run.pool_scores(level, {fold: records[fold.repeat]["scores"] for fold in folds}).bootstrap_aucs
        estimate, test = aucs.estimate_auc(), run_paired_test(aucs, full_aucs)
        points.append(
            LearningCurvePoint(
                fraction=fraction,
                patients=np.mean([record["patient_counts"] for record in records.values()]),
                auc=estimate.mean,
                low=estimate.low,
                high=estimate.high,
                difference=finite_or_none(test.difference),
                difference_low=finite_or_none(test.low),
                difference_high=finite_or_none(test.high),
            )
        )
    patient_indices, estimate = run.patients.image_level.patient_indices, full_aucs.estimate_auc()
    patient_count = np.mean([len(set(patient_indices[np.isin(run.splits[fold], (TRAIN, VAL))])) for fold in folds])
    points.append(
        LearningCurvePoint(fraction=1, patients=patient_count, auc=estimate.mean, low=estimate.low, high=estimate.high)
    )
    return LearningCurveResult(repeats=len(repeats), planned_repeats=len(planned_repeats), points=points)
