"""Out-of-fold scores of one class against the rest, and their bootstrapped metrics."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .aggregation import AggregationLevel, PatientIndex
from .bootstrap import BootstrapAucs, compute_nanmean, estimate_metric
from .estimates import MetricEstimate
from .intervals import AucVarianceModel, complement_estimate, estimate_ratio
from .metrics import Metric, compute_auc, compute_average_precision, compute_metrics

_MAX_PAIRS = 7_000_000  # above this, concordance is computed on a strided subset of the units


class RepeatScores(NamedTuple):
    """The tested units of one repeat. Each array is [tested units]."""

    labels: np.ndarray
    scores: np.ndarray
    ranking_scores: np.ndarray
    predictions: np.ndarray
    fold_indices: np.ndarray
    patient_indices: np.ndarray

    def split_by_fold(self) -> list[RepeatScores]:
        """Return the units of each fold."""
        masks = np.unique(self.fold_indices)[:, None] == self.fold_indices
        return [RepeatScores(*(values[mask] for values in self)) for mask in masks]


@dataclass(frozen=True)
class BinaryScores:
    """Out-of-fold scores of one class against the rest. `level.labels` is 1 for that class and 0 otherwise."""

    patients: PatientIndex
    level: AggregationLevel
    values: np.ndarray  # [repeats, units]; NaN where a unit was not tested
    ranking_scores: np.ndarray  # [repeats, units]; see `compute_ranking_scores`
    fold_indices: np.ndarray  # [repeats, units]; −1 where a unit was not tested
    predictions: np.ndarray  # [repeats, units], boolean
    within_folds: bool  # see `OutOfFoldScores`

    @functools.cached_property
    def repeats(self) -> list[RepeatScores]:
        """The repeats that tested at least one unit."""
        labels, patient_indices = self.level.labels, self.level.patient_indices
        return [
            RepeatScores._make(values[mask] for values in (labels, *rows, patient_indices))
            for rows in zip(self.values, self.ranking_scores, self.predictions, self.fold_indices, strict=True)
            if (mask := ~np.isnan(rows[0])).any()
        ]

    def split_into_strata(self, repeat: RepeatScores) -> list[RepeatScores]:
        """Return the subsets of `repeat` within which scores may be compared."""
        return repeat.split_by_fold() if self.within_folds else [repeat]

    @functools.cached_property
    def concordance(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Indices of positive units [P] and negative units [N], and each pair's concordance over repeats, [P, N]."""
        positives, negatives = (np.flatnonzero(self.level.labels == label) for label in (1, 0))
        stride = max(math.ceil(math.sqrt(len(positives) * len(negatives) / _MAX_PAIRS)), 1)
        positives, negatives = positives[::stride], negatives[::stride]
        concordant, tested = np.zeros((2, len(positives), len(negatives)))
        for values, folds in zip(self.ranking_scores, self.fold_indices, strict=True):
            positive_scores, negative_scores = values[positives, None], values[negatives]
            if self.within_folds:
                negative_scores = np.where(folds[positives, None] == folds[negatives], negative_scores, np.nan)
            concordant += 0.5 * (positive_scores > negative_scores) + 0.5 * (positive_scores >= negative_scores)
            tested += ~np.isnan(positive_scores) & ~np.isnan(negative_scores)
        return positives, negatives, concordant / np.where(tested > 0, tested, np.nan)

    def count_patients(self, label: int) -> int:
        """Return the number of tested patients with the binary `label`."""
        return len(set(self.level.patient_indices[~np.isnan(self.values).all(0) & (self.level.labels == label)]))

    @functools.cached_property
    def bootstrap_values(self) -> dict[Metric, np.ndarray]:
        """Each metric but the likelihood ratios and those of calibration, as [repeats, 1 + resamples]."""
        weights = self.patients.bootstrap_weights
        by_repeat = [
            compute_metrics(repeat.labels, repeat.scores, weights[:, repeat.patient_indices], repeat.predictions)
            for repeat in self.repeats
        ]
        return {
            **{metric: np.stack([values[metric] for values in by_repeat]) for metric in by_repeat[0]},
            Metric.AUC: self.bootstrap_aucs.values,
            Metric.AVERAGE_PRECISION: self._bootstrap_ranking_metric(compute_average_precision),
        }

    @functools.cached_property
    def bootstrap_aucs(self) -> BootstrapAucs:
        """The AUC alone, which is much faster to bootstrap than all metrics."""
        fold_aucs = [
            compute_auc(labels, ranking_scores, (folds == np.unique(folds)[:, None]).astype(float))
            for labels, _, ranking_scores, _, folds, _ in self.repeats
        ]
        fold_count = sum(len(set(folds[folds >= 0])) for folds in self.fold_indices)
        test_fraction = (self.fold_indices >= 0).mean() * len(self.fold_indices) / fold_count
        counts = [(self.count_patients(1), self.count_patients(0))]
        if self.within_folds:  # every repeat has the same folds
            counts = [
                (len(set(fold.patient_indices[fold.labels == 1])), len(set(fold.patient_indices[fold.labels == 0])))
                for fold in self.repeats[0].split_by_fold()
            ]
        return BootstrapAucs(
            self._bootstrap_ranking_metric(compute_auc),
            np.concatenate(fold_aucs),
            test_fraction,
            min(sum(pair[index] for pair in counts if all(pair)) for index in (0, 1)),
            AucVarianceModel.from_weighted_mean(
                [AucVarianceModel.from_counts(*pair) for pair in counts],
                [math.prod(pair) / sum(pair) for pair in counts],
            ),
        )

    @functools.cached_property
    def sample_sizes(self) -> dict[Metric, float]:
        """The upper bound of each metric's effective sample size, in patients."""
        negative_count, positive_count = self.count_patients(0), self.count_patients(1)
        balanced_size = 4 * positive_count * negative_count / (positive_count + negative_count)
        return {
            Metric.SENSITIVITY: positive_count,
            Metric.SPECIFICITY: negative_count,
            Metric.PRECISION: self._count_predicted_patients(True),
            Metric.NPV: self._count_predicted_patients(False),
            Metric.ACCURACY: negative_count + positive_count,
            Metric.BALANCED_ACCURACY: balanced_size,
            Metric.MCC: balanced_size,
            **dict.fromkeys((Metric.F1, Metric.FMI, Metric.AVERAGE_PRECISION), 2 * positive_count),
            # A mean of squared errors varies less than a proportion, unless each error is 0 or 1.
            Metric.BRIER: math.inf if np.nan_to_num(self.values % 1).any() else negative_count + positive_count,
        }

    def estimate_metrics(self) -> dict[Metric, MetricEstimate]:
        """Return an estimate of every metric except those of calibration."""
        return estimate_all_metrics(self.bootstrap_values, self.sample_sizes, self.bootstrap_aucs)

    def _count_predicted_patients(self, prediction: bool) -> float:
        """Count the patients with `prediction`, each by the fraction of their tested repeats that gave it."""
        fractions = compute_nanmean(np.where(np.isnan(self.values), np.nan, self.predictions == prediction))
        by_patient = np.zeros(len(self.patients.ids))
        np.maximum.at(by_patient, self.level.patient_indices, np.nan_to_num(fractions))
        return float(by_patient.sum())

    def _bootstrap_ranking_metric(
        self, metric: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return `metric` as [repeats, 1 + resamples]. Strata have van Elteren's weights, mn / (m + n)."""
        by_repeat = []
        for repeat in self.repeats:
            values, stratum_weights = [], []
            for stratum in self.split_into_strata(repeat):
                weights = self.patients.bootstrap_weights[:, stratum.patient_indices]
                values.append(metric(stratum.labels, stratum.ranking_scores, weights))
                if self.within_folds:
                    positives, total = weights @ stratum.labels, weights.sum(1)
                    stratum_weights.append(positives * (total - positives) / np.maximum(total, 1))
            if len(values) > 1:
                total = np.sum(stratum_weights, 0)
                values = [np.nansum(np.multiply(values, stratum_weights), 0) / np.where(total > 0, total, np.nan)]
            by_repeat.append(values[0])
        return np.stack(by_repeat)


def estimate_all_metrics(
    bootstrap_values: Mapping[Metric, np.ndarray],
    sample_sizes: Mapping[Metric, float],
    aucs: BootstrapAucs,
    max_brier: float = 1.0,
) -> dict[Metric, MetricEstimate]:
    """Estimate the AUC, the likelihood ratios and each metric in `sample_sizes`.

    Args:
        bootstrap_values: Each metric as [repeats, 1 + resamples].
        sample_sizes: The upper bound of each metric's effective sample size.
        aucs: The AUCs of the same scores.
        max_brier: The highest possible Brier score.
    """
    inflation = aucs.variance_inflation
    estimates = {
        metric: estimate_metric(
            bootstrap_values[metric],
            sample_size,
            inflation,
            minimum=-1 if metric is Metric.MCC else 0,
            maximum=max_brier if metric is Metric.BRIER else 1,
        )
        for metric, sample_size in sample_sizes.items()
    }
    sensitivity, specificity = estimates[Metric.SENSITIVITY], estimates[Metric.SPECIFICITY]
    return estimates | {
        Metric.AUC: aucs.estimate_auc(),
        Metric.POSITIVE_LIKELIHOOD_RATIO: estimate_ratio(sensitivity, complement_estimate(specificity)),
        Metric.NEGATIVE_LIKELIHOOD_RATIO: estimate_ratio(complement_estimate(sensitivity), specificity),
    }
