"""Paired comparison of runs that share their patients and splits."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UserError, format_truncated_list
from ..runs.folds import FoldId
from .aggregation import AggregationLevel
from .bootstrap import BootstrapAucs, PairedTest, run_paired_test
from .intervals import SIGNIFICANCE_LEVEL
from .metrics import Metric
from .reader_comparison import compare_at_reader_specificity
from .run_data import RunData
from .scores import OutOfFoldScores, pool_folds


class ComparedModel:
    """One model in a comparison.

    Args:
        run: The run that supplies the cohort and splits and, by default, the scores.
        label: The display name.
        external_scores: Another model's scores for the folds of `run`, each [samples, classes].
    """

    def __init__(self, run: RunData, label: str, external_scores: Mapping[FoldId, np.ndarray] | None = None) -> None:
        if not run.repeats:
            raise UserError(f"{run.path} has no predictions to compare.")
        self.run, self.label, self.external_scores = run, label, external_scores
        self.repeats = sorted({fold.repeat for fold in external_scores or run.records})
        self.unit_scores = self._pool_external_scores(run.patients.unit_level) or run.unit_scores
        self.patient_metrics = self.unit_scores.estimate_metrics()
        self.patient_auc = self.patient_metrics[Metric.AUC]
        # Predictions without scores, as a human reader gives them, are one point and not an ROC curve.
        self.is_reader = bool(external_scores) and not np.nan_to_num(self.image_scores.values % 1).any()

    @functools.cached_property
    def image_scores(self) -> OutOfFoldScores:
        return self._pool_external_scores(self.run.patients.image_level) or self.run.image_scores

    def select_shared_repeats(self, other: ComparedModel) -> np.ndarray:
        """Return a mask over `self.repeats` of those that `other` has too."""
        return np.isin(self.repeats, other.repeats)

    def select_shared_aucs(self, other: ComparedModel) -> BootstrapAucs:
        """Return the AUCs of the repeats that `other` has too."""
        aucs = self.unit_scores.bootstrap_aucs
        fold_mask = np.isin(sorted(fold.repeat for fold in self.external_scores or self.run.records), other.repeats)
        return aucs._replace(values=aucs.values[self.select_shared_repeats(other)], fold_aucs=aucs.fold_aucs[fold_mask])

    def _pool_external_scores(self, level: AggregationLevel) -> OutOfFoldScores | None:
        if not self.external_scores:
            return None
        within_folds = self.run.unit_scores.within_folds
        return pool_folds(self.run.patients, level, self.run.splits, self.external_scores, within_folds=within_folds)


class AdjustedTest(NamedTuple):
    """A paired test, and its p-value after Holm's correction."""

    unadjusted: PairedTest
    p_holm: float
    metric: Metric  # the AUC or, against a reader, the sensitivity at the reader's specificity

    @property
    def is_significant(self) -> bool:
        return self.p_holm < SIGNIFICANCE_LEVEL


class Comparison(NamedTuple):
    """The result of `compare_models`."""

    groups: list[list[ComparedModel]]  # of models that can be paired, each by descending AUC, with readers last
    tests: dict[tuple[ComparedModel, ComparedModel], AdjustedTest]


def compare_models(models: Sequence[ComparedModel]) -> Comparison:
    """Group the `models` that can be paired, and test every pair within a group, as the ranking is post hoc."""
    groups: list[list[ComparedModel]] = []
    for model in sorted(models, key=lambda model: (model.is_reader, -(model.patient_auc.mean or 0))):
        if group := next((group for group in groups if not find_pairing_conflict(group, model)), None):
            group.append(model)
        else:
            groups.append([model])
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    results = [_compare_pair(*pair) for pair in pairs]
    p_values = apply_holm_correction([test.p for test, _ in results]).tolist()
    adjusted_tests = [AdjustedTest(test, p, metric) for (test, metric), p in zip(results, p_values, strict=True)]
    return Comparison(groups, dict(zip(pairs, adjusted_tests, strict=True)))


def _compare_pair(first: ComparedModel, second: ComparedModel) -> tuple[PairedTest, Metric]:
    if second.is_reader and not first.is_reader:
        model, reader = (
            one.unit_scores.select_repeats(one.select_shared_repeats(other))
            for one, other in ((first, second), (second, first))
        )
        return compare_at_reader_specificity(model, reader), Metric.SENSITIVITY
    return run_paired_test(first.select_shared_aucs(second), second.select_shared_aucs(first)), Metric.AUC


def find_pairing_conflict(group: Sequence[ComparedModel], model: ComparedModel) -> str | None:
    """Return why `model` cannot be paired with a member of `group`, or None if it can be paired with all."""
    for member in group:
        first, second = member.run.patients, model.run.patients
        if unshared_ids := sorted(set(first.ids) ^ set(second.ids)):
            return f"their patients differ: only one has {format_truncated_list(unshared_ids)}"
        if not (
            np.array_equal(first.unit_level.patient_indices, second.unit_level.patient_indices)
            and np.array_equal(first.unit_level.labels, second.unit_level.labels)
        ):
            return "they label the same patients differently"
        member_folds = member.unit_scores.fold_indices[member.select_shared_repeats(model)]
        model_folds = model.unit_scores.fold_indices[model.select_shared_repeats(member)]
        if not len(member_folds) or not np.array_equal(member_folds, model_folds):
            return "their splits differ (seed, cv or the finished folds)"
    return None


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Return the Holm-adjusted `p_values`, in their original order."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted
