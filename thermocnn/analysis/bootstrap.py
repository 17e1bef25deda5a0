"""Confidence intervals and paired tests from a patient-level bootstrap.

In an array with an axis of length 1 + resamples, index 0 holds the value for the original cohort.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from .estimates import MetricEstimate, finite_or_none
from .intervals import SIGNIFICANCE_LEVEL, AucVarianceModel, compute_auc_interval, compute_wilson_interval

_OVERLAP_DECAY = 6  # the squared z-score of an AUC at which the overlap variance is halved


def compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Average `values` over axis 0, ignoring NaN. Unlike `np.nanmean`, an all-NaN slice does not warn."""
    is_valid = ~np.isnan(values)
    return np.where(is_valid, values, 0).sum(0) / np.where(is_valid.any(0), is_valid.sum(0), np.nan)


def summarize_repeats(values: np.ndarray, **interval: float | None) -> MetricEstimate:
    """Return the mean and SD of the non-NaN `values` [repeats], with the `low` and `high` of `interval` if provided."""
    values = values[~np.isnan(values)]
    return MetricEstimate(
        mean=finite_or_none(values.mean()) if len(values) else None,
        sd=finite_or_none(values.std(ddof=1)) if len(values) > 1 else None,
        repeats=len(values),
        **interval,
    )


def compute_bootstrap_variance(bootstrap_values: np.ndarray) -> float:
    """Return the variance over the non-NaN resamples of `bootstrap_values` [1 + resamples], or 0 if there are none."""
    resamples = bootstrap_values[1:][~np.isnan(bootstrap_values[1:])]
    return float(resamples.var()) if len(resamples) else 0.0


def estimate_metric(
    bootstrap_values: np.ndarray,
    sample_size: float,
    variance_inflation: float,
    minimum: float = 0.0,
    maximum: float = 1.0,
) -> MetricEstimate:
    """Summarize a bounded metric, with a Wilson interval. A percentile interval would have zero width at a bound.

    Args:
        bootstrap_values: The metric, [repeats, 1 + resamples].
        sample_size: The upper bound of the effective sample size. For a proportion, the patients in its denominator.
        variance_inflation: A factor on the bootstrap variance.
        minimum: The lowest value that the metric can take.
        maximum: The highest value that it can take.
    """
    values = np.where(np.isnan(bootstrap_values[:, :1]), np.nan, bootstrap_values)
    proportions = (compute_nanmean(values) - minimum) / (maximum - minimum)
    if math.isnan(proportions[0]) or not sample_size:
        return summarize_repeats(values[:, 0], low=None, high=None)
    limits = compute_wilson_interval(
        proportions[0], variance_inflation * compute_bootstrap_variance(proportions), sample_size
    )
    low, high = (minimum + limit * (maximum - minimum) for limit in limits)
    return summarize_repeats(values[:, 0], low=low, high=high)


class BootstrapAucs(NamedTuple):
    """The AUCs of one model that its confidence interval and a paired test require."""

    values: np.ndarray  # [repeats, 1 + resamples]
    fold_aucs: np.ndarray  # [repeats × folds]
    test_fraction: float  # of the patients, per fold; 1 if no model was fitted on this cohort
    patient_count: int  # in the minority class
    variance_model: AucVarianceModel

    @property
    def overlap_variance(self) -> float:
        """The variance that overlapping training folds add.

        At AUC 0.5, each model fits the noise in the other folds' test patients, which doubles the variance. The effect
        decays as the AUC rises. `_OVERLAP_DECAY` was set by simulation, and benchmarks/validity.py checks it.
        """
        aucs = compute_nanmean(self.values)
        variance = compute_bootstrap_variance(aucs)
        return variance / (1 + max(aucs[0] - 0.5, 0) ** 2 / (_OVERLAP_DECAY * variance)) if variance else 0.0

    @property
    def variance_inflation(self) -> float:
        """The factor by which refitting on overlapping folds multiplies the bootstrap variance.

        The correction is our own. That of Nadeau and Bengio (2003) is larger, and applies to the between-fold variance.
        """
        if self.test_fraction >= 1 or len(self.fold_aucs) < 2:  # a single model on held-out patients
            return 1.0
        variance = compute_bootstrap_variance(compute_nanmean(self.values))
        test_train_ratio = self.test_fraction / (1 - self.test_fraction)
        return 1 + max(test_train_ratio, self.overlap_variance / variance if variance else 0)

    def estimate_auc(self, alpha: float = SIGNIFICANCE_LEVEL) -> MetricEstimate:
        """Return the AUC with its confidence interval at level 1 − `alpha`."""
        aucs = compute_nanmean(self.values)
        if math.isnan(aucs[0]) or self.patient_count < 2:
            return summarize_repeats(self.values[:, 0], low=None, high=None)
        variance = self.variance_inflation * compute_bootstrap_variance(aucs)
        low, high = compute_auc_interval(aucs[0], variance, self.variance_model, alpha)
        return summarize_repeats(self.values[:, 0], low=low, high=high)


class PairedTest(NamedTuple):
    """A difference between two models, with its 95% CI and two-sided p-value. NaN means undefined."""

    difference: float
    low: float
    high: float
    p: float


def run_paired_test(first: BootstrapAucs, second: BootstrapAucs, same_folds: bool = True) -> PairedTest:
    """Test the mean AUC of `first` minus that of `second`. Both must come from the same patients.

    Repeats reuse the same patients, so the variance is that of the patient bootstrap and does not shrink with more
    repeats. It is inflated for overlapping training folds: by n_test/n_train, or by more near AUC 0.5. With
    `same_folds`, between-fold variance that the bootstrap does not explain, as from a failed fit, is added.
    """
    differences = (
        compute_nanmean(first.values - second.values)
        if same_folds
        else compute_nanmean(first.values) - compute_nanmean(second.values)
    )
    difference = differences[0]
    if math.isnan(difference) or first.patient_count < 2:
        return PairedTest(difference, math.nan, math.nan, math.nan)
    patient_variance = compute_bootstrap_variance(differences) * first.patient_count / (first.patient_count - 1)
    variance, dof = patient_variance, 2.0 * first.patient_count - 2
    if first.test_fraction < 1 and second.test_fraction < 1:
        fold_differences = first.fold_aucs - second.fold_aucs if same_folds else np.empty(0)
        fold_differences = fold_differences[~np.isnan(fold_differences)]
        variance += max(
            patient_variance * first.test_fraction / (1 - first.test_fraction),
            first.overlap_variance + second.overlap_variance,
        )
        if (fold_count := len(fold_differences)) > 1:
            fit_variance = max(fold_differences.var(ddof=1) - patient_variance / first.test_fraction, 0) / fold_count
            denominator = variance**2 / dof + fit_variance**2 / (fold_count - 1)  # Welch–Satterthwaite
            variance += fit_variance
            dof = variance**2 / denominator if denominator else dof
    return run_t_test(difference, variance, dof)


def run_t_test(difference: float, variance: float, dof: float) -> PairedTest:
    """Test `difference` against 0, given its `variance` with `dof` degrees of freedom."""
    standard_error = math.sqrt(max(variance, 1e-24))
    radius, p = stdtrit(dof, 0.975) * standard_error, 2 * stdtr(dof, -abs(difference) / standard_error)
    return PairedTest(float(difference), float(difference - radius), float(difference + radius), float(p))
