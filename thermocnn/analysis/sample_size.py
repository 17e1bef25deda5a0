"""The width of the 95% CI to expect from a cohort, and the number of patients that a chosen width requires."""

import bisect
from collections.abc import Sequence

from ..config.experiments import SampleSizeConfig
from .estimates import ResultModel
from .intervals import AucVarianceModel, compute_auc_interval, compute_wilson_interval
from .metrics import Metric

_MAX_PATIENT_COUNT = 10**12  # bounds the search


class SampleSizeEstimate(ResultModel):
    """The precision of `metric` if its true value is `assumed`."""

    metric: Metric
    assumed: float
    width: float  # of the 95% CI with the present cohort
    patients_needed: int  # for the target width, at the present class ratio


class SampleSizeResult(ResultModel):
    """A sample size calculation for k-fold cross-validation."""

    target_width: float
    folds: int
    positives: int  # patients; with more than two classes, those of the rarest class
    negatives: int
    estimates: Sequence[SampleSizeEstimate]


def compute_expected_width(metric: Metric, value: float, positives: float, negatives: float, fold_count: int) -> float:
    """Return the width of the report's 95% CI around `value`, from the `positives` and `negatives` patient counts.

    The variance is that of the interval's model, which cross-validation multiplies by 1 + n_test/n_train.
    """
    inflation = fold_count / (fold_count - 1)
    if metric is Metric.AUC:
        model = AucVarianceModel.from_counts(positives, negatives)
        low, high = compute_auc_interval(value, inflation * model.compute_variance(value), model)
    else:
        count = positives if metric is Metric.SENSITIVITY else negatives
        low, high = compute_wilson_interval(value, 0, count / inflation)
    return high - low


def estimate_sample_size(config: SampleSizeConfig, patient_counts: Sequence[int], fold_count: int) -> SampleSizeResult:
    """Return the calculation for a cohort with `patient_counts` per class, each at least 1, and `fold_count` folds."""
    total = sum(patient_counts)
    positives = patient_counts[1] if len(patient_counts) == 2 else min(patient_counts)

    def estimate_precision(metric: Metric, value: float) -> SampleSizeEstimate:
        def compute_width(count: int) -> float:
            prevalence = positives / total
            return compute_expected_width(metric, value, count * prevalence, count * (1 - prevalence), fold_count)

        counts = range(2, _MAX_PATIENT_COUNT)
        needed = counts.start + bisect.bisect_left(counts, True, key=lambda count: compute_width(count) <= config.width)
        return SampleSizeEstimate(metric=metric, assumed=value, width=compute_width(total), patients_needed=needed)

    return SampleSizeResult(
        target_width=config.width,
        folds=fold_count,
        positives=positives,
        negatives=total - positives,
        estimates=[
            estimate_precision(metric, value)
            for metric in (Metric.AUC, Metric.SENSITIVITY, Metric.SPECIFICITY)
            for value in config.assumed
        ],
    )
