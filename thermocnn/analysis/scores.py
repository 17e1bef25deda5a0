"""Out-of-fold scores and predictions, and the metric estimates that follow from them."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ..runs.folds import TEST, FoldId, Splits
from ..runs.label_space import LabelSpace
from .aggregation import AggregationLevel, PatientIndex
from .binary_scores import BinaryScores, estimate_all_metrics
from .bootstrap import BootstrapAucs, compute_nanmean, estimate_metric, summarize_repeats
from .calibration import compute_calibration
from .estimates import MetricEstimate, ResultModel
from .intervals import SIGNIFICANCE_LEVEL, AucVarianceModel
from .metrics import Metric, compute_confusion_matrix, compute_multiclass_metrics, compute_ranking_scores


class _CellCount(ResultModel):
    count: float


class ConfusionCell(MetricEstimate, _CellCount):
    """A cell of a confusion matrix: its mean `count` per repeat, and the estimate of its fraction of the row."""


@dataclass(frozen=True)
class OutOfFoldScores:
    """Scores for any number of classes. Binary metrics are those of class 1; multiclass ones are macro-averaged."""

    patients: PatientIndex
    level: AggregationLevel
    values: np.ndarray  # [repeats, units, classes]; NaN where a unit was not tested
    fold_indices: np.ndarray  # [repeats, units]; −1 where a unit was not tested
    predictions: np.ndarray  # [repeats, units], integer labels
    # Whether scores are ranked only within a fold. Folds that a column defines differ in prevalence, so their models'
    # scores have different offsets, which would bias a pooled AUC.
    within_folds: bool = False

    @property
    def class_count(self) -> int:
        return self.values.shape[-1]

    @property
    def is_tested(self) -> np.ndarray:
        """A mask, [repeats, units]."""
        return ~np.isnan(self.values[..., 0])

    @functools.cached_property
    def patient_counts(self) -> list[int]:
        """The number of tested patients in each class."""
        return [
            len(set(self.level.patient_indices[self.is_tested.any(0) & (self.level.labels == label)]))
            for label in range(self.class_count)
        ]

    @functools.cached_property
    def one_vs_rest(self) -> dict[int, BinaryScores]:
        """Binary scores by label: of class 1 if there are two classes, otherwise of each tested class."""
        return {
            label: BinaryScores(
                self.patients,
                replace(self.level, labels=(self.level.labels == label).astype(int)),
                self.values[..., label],
                compute_ranking_scores(self.values, label),
                self.fold_indices,
                self.predictions == label,
                self.within_folds,
            )
            for label in ([1] if self.class_count == 2 else np.flatnonzero(self.patient_counts).tolist())
        }

    @functools.cached_property
    def bootstrap_aucs(self) -> BootstrapAucs:
        """The mean of the one-vs-rest AUCs."""
        by_class = [scores.bootstrap_aucs for scores in self.one_vs_rest.values()]
        return BootstrapAucs(
            compute_nanmean(np.stack([aucs.values for aucs in by_class])),
            compute_nanmean(np.stack([aucs.fold_aucs for aucs in by_class])),
            by_class[0].test_fraction,
            min((aucs.patient_count for aucs in by_class if aucs.patient_count), default=0) * len(by_class),
            AucVarianceModel.from_weighted_mean([aucs.variance_model for aucs in by_class], [1.0] * len(by_class)),
        )

    @functools.cached_property
    def bootstrap_values(self) -> dict[Metric, np.ndarray]:
        """Each metric as [repeats, 1 + resamples]."""
        by_class = [scores.bootstrap_values for scores in self.one_vs_rest.values()]
        if self.class_count == 2:
            return by_class[0]
        stacked = {metric: np.stack([values[metric] for values in by_class]) for metric in by_class[0]}
        # A class that is never predicted counts as 0, as in scikit-learn.
        stacked |= {metric: np.nan_to_num(stacked[metric]) for metric in (Metric.PRECISION, Metric.FMI)}
        means = {metric: compute_nanmean(values) for metric, values in stacked.items()}
        return {
            **means,
            **compute_multiclass_metrics(self._bootstrap_confusion_matrices()),
            Metric.BALANCED_ACCURACY: means[Metric.SENSITIVITY],
            Metric.BRIER: stacked[Metric.BRIER].sum(0),
        }

    def select_repeats(self, mask: np.ndarray) -> OutOfFoldScores:
        """Return the scores of the repeats in `mask` [repeats]."""
        return replace(
            self, values=self.values[mask], fold_indices=self.fold_indices[mask], predictions=self.predictions[mask]
        )

    def estimate_metrics(self) -> dict[Metric, MetricEstimate]:
        """Return an estimate of every metric except those of calibration."""
        if self.class_count == 2:
            return self.one_vs_rest[1].estimate_metrics()
        by_class = [scores.sample_sizes for scores in self.one_vs_rest.values()]
        # The mean of K proportions has the variance of one proportion with this sample size.
        sample_sizes = {
            metric: len(by_class) ** 2 / max(sum(1 / max(sizes[metric], 1) for sizes in by_class), 1e-12)
            for metric in by_class[0]
        }
        sample_sizes[Metric.ACCURACY] = sum(self.patient_counts)
        sample_sizes[Metric.BALANCED_ACCURACY] = sample_sizes[Metric.MCC] = sample_sizes[Metric.SENSITIVITY]
        return estimate_all_metrics(self.bootstrap_values, sample_sizes, self.bootstrap_aucs, max_brier=2)

    def estimate_calibration(self) -> dict[Metric, MetricEstimate]:
        """Return the calibration metrics. The slope and intercept have a sandwich interval, clustered by patient."""
        repeats = [repeat for scores in self.one_vs_rest.values() for repeat in scores.repeats]
        fits, estimates = [compute_calibration(repeat.labels, repeat.scores) for repeat in repeats], {}
        for metric in fits[0]:
            values = compute_nanmean(np.reshape([fit[metric].value for fit in fits], (len(self.one_vs_rest), -1)))
            influences = [
                np.bincount(repeat.patient_indices, influence, len(self.patients.ids))
                for repeat, fit in zip(repeats, fits, strict=True)
                if (influence := fit[metric].influence) is not None
            ]
            interval = {}
            if influences:
                variance = (np.mean(influences, 0) ** 2).sum() * self.bootstrap_aucs.variance_inflation
                mean, radius = compute_nanmean(values), ndtri(1 - SIGNIFICANCE_LEVEL / 2) * math.sqrt(variance)
                interval = {"low": float(mean - radius), "high": float(mean + radius)}
            estimates[metric] = summarize_repeats(values, **interval)
        return estimates

    def estimate_confusion_matrix(self) -> list[list[ConfusionCell]]:
        """Return the cells, indexed as [label][prediction]."""
        matrices, inflation = self._bootstrap_confusion_matrices(), self.bootstrap_aucs.variance_inflation
        totals = matrices.sum(-1, keepdims=True)
        fractions = matrices / np.where(totals > 0, totals, np.nan)
        return [
            [
                ConfusionCell(
                    count=matrices[:, 0, label, prediction].mean(),
                    **estimate_metric(fractions[..., label, prediction], patient_count, inflation).to_dict(),
                )
                for prediction in range(self.class_count)
            ]
            for label, patient_count in enumerate(self.patient_counts)
        ]

    def _bootstrap_confusion_matrices(self) -> np.ndarray:
        """Return [repeats, 1 + resamples, label, prediction]."""
        level, weights = self.level, self.patients.bootstrap_weights
        return np.stack(
            [
                compute_confusion_matrix(
                    level.labels[mask], predictions[mask], weights[:, level.patient_indices[mask]], self.class_count
                )
                for predictions, mask in zip(self.predictions, self.is_tested, strict=True)
                if mask.any()
            ]
        )


def pool_folds(
    patients: PatientIndex,
    level: AggregationLevel,
    splits: Splits,
    scores: Mapping[FoldId, np.ndarray],
    priors: Mapping[FoldId, np.ndarray] | None = None,
    within_folds: bool = False,
) -> OutOfFoldScores:
    """Concatenate the test scores of the folds within each repeat.

    Args:
        patients: The cohort's patients.
        level: The units over which scores are averaged.
        splits: The role of each sample in each fold.
        scores: The scores of each fold to pool, [samples, classes].
        priors: The decision rule of each fold, [classes]. By default the class with the highest score is predicted.
        within_folds: Whether to rank scores only within a fold. It has no effect if each repeat has one fold.
    """
    repeats = sorted({fold.repeat for fold in scores})
    outcome = LabelSpace(next(iter(scores.values())).shape[1])
    values = np.full((len(repeats), len(level.labels), outcome.classes), np.nan)
    fold_indices, predictions = np.full((2, *values.shape[:2]), -1)
    for fold, sample_scores in scores.items():
        unit_scores = level.aggregate_scores(np.where((splits[fold] == TEST)[:, None], sample_scores, np.nan))
        is_tested = ~np.isnan(unit_scores[:, 0])
        fold_priors = priors[fold] if priors else np.full(outcome.classes, 1 / outcome.classes)
        index = repeats.index(fold.repeat), is_tested
        values[index], fold_indices[index] = unit_scores[is_tested], fold.fold
        predictions[index] = outcome.predict_labels(unit_scores[is_tested], fold_priors)
    return OutOfFoldScores(
        patients, level, values, fold_indices, predictions, within_folds and len(scores) > len(repeats)
    )
