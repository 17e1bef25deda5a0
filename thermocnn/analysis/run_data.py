"""The contents of a run directory, loaded into arrays."""

import functools
import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from ..cohort.covariates import Column
from ..cohort.entries import Entry, Exclusion, ExclusionStage
from ..cohort.exclusions import ClassExclusions, count_exclusions
from ..errors import UserError, format_truncated_list
from ..runs.directory import RunDirectory
from ..runs.folds import TEST, VAL, FoldId
from ..runs.label_space import LabelSpace
from ..runs.records import Environment, SampleArrays
from .aggregation import AggregationLevel, PatientIndex
from .bootstrap import compute_nanmean
from .decisions import select_threshold
from .metrics import compute_macro_auc
from .scores import OutOfFoldScores, pool_folds

_RESTORE_HINT = "Run the study's command again to restore it."


class RunData:
    """The input of every analysis: a snapshot of the cohort, splits and fold records in `directory`.

    Scores come from the fold records, never from predictions.csv.

    Attributes:
        finished_records: The record of every finished fold.
        repeats: The complete repeats or, if there is none yet, the incomplete ones. Empty for a data check.
        records: The finished records that belong to `repeats`. Metrics are computed from these.

    Raises:
        UserError: A file in `directory` is missing or inconsistent with the others.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self.directory, self.path, self.metadata = directory, directory.path, directory.read_metadata()
        self.config, self.cohort = self.metadata.config, self.metadata.data
        self.cohort_rows = directory.read_table(
            "cohort", "sample", "patient", "label", "side", *self.cohort.covariates, *self.cohort.traits
        )
        if not self.cohort_rows:
            raise UserError(f"{self.path} has no cohort.csv. {_RESTORE_HINT}")
        self.sample_names = self.get_column("sample")
        try:
            self.labels, self.splits = np.array(self.get_column("label"), int), directory.read_splits()
        except (KeyError, ValueError) as error:
            raise UserError(
                f"cohort.csv and splits.csv in {self.path} are inconsistent ({error}). Run the study's command again."
            ) from error
        self.finished_records = {fold: directory.read_fold(fold) for fold in self.splits if directory.has_fold(fold)}
        if self.metadata.kind != "check" and not self.splits:
            raise UserError(f"{self.path} has no splits.csv. {_RESTORE_HINT}")
        self.is_partial = len(self.finished_records) < len(self.splits)
        if self.is_partial and (missing := directory.find_lost_folds()):
            raise UserError(
                f"{self.path / 'folds'} is missing the records of {format_truncated_list(missing)}. "
                "Run the study's command again to refit them."
            )
        self.outcome = LabelSpace(len(self.cohort.classes))
        self.patients = PatientIndex(self.get_column("patient"), self.labels, self.get_column("side"))
        started = {fold.repeat for fold in self.finished_records}
        self.repeats = sorted(started - {fold.repeat for fold in self.splits.keys() - self.finished_records} or started)
        self.records = {fold: record for fold, record in self.finished_records.items() if fold.repeat in self.repeats}

    def get_column(self, name: str) -> list[str]:
        """Return the column `name` of cohort.csv, with one value per sample. An absent column is all ""."""
        return [row.get(name, "") for row in self.cohort_rows]

    @functools.cached_property
    def covariates(self) -> dict[str, Column]:
        return {name: Column.parse(self.get_column(name)) for name in self.cohort.covariates}

    @functools.cached_property
    def exclusions(self) -> list[Exclusion]:
        return [
            Exclusion(
                row["sample"],
                row["reason"],
                cast(ExclusionStage, row.get("stage", "file")),  # the last three columns are new in format 3
                Entry(row["sample"], row["patient"], "") if row.get("patient") else None,
                int(row["label"]) if row.get("label", "").isdecimal() else None,
            )
            for row in self.directory.read_table("excluded", "sample", "reason")
        ]

    @property
    def exclusion_counts(self) -> list[ClassExclusions]:
        """The excluded samples and patients of each class."""
        included = zip(self.get_column("patient"), self.labels.tolist(), strict=True)
        return count_exclusions(included, self.exclusions, self.cohort.classes)

    @functools.cached_property
    def sample_arrays(self) -> SampleArrays:
        return self.directory.read_samples(with_fingerprints=False)  # they are two thirds of the file

    @property
    def environments(self) -> list[Environment]:
        """The distinct environments in which folds were fitted."""
        by_fold = (
            record.metadata.environment or self.metadata.environment for record in self.finished_records.values()
        )
        return list({environment.model_dump_json(): environment for environment in by_fold}.values())

    @functools.cached_property
    def image_scores(self) -> OutOfFoldScores:
        return self.pool_scores(
            self.patients.image_level, {fold: record.scores for fold, record in self.records.items()}
        )

    @functools.cached_property
    def unit_scores(self) -> OutOfFoldScores:
        return self.pool_scores(
            self.patients.unit_level, {fold: record.scores for fold, record in self.records.items()}
        )

    @functools.cached_property
    def validation_auc(self) -> float:
        """The mean AUC on the folds' validation units, or NaN if there are none."""
        aucs = [
            compute_macro_auc(*self._get_validation_scores(fold, self.patients.unit_level))
            for fold in self.records
            if (self.splits[fold] == VAL).any()
        ]
        return float(compute_nanmean(np.array(aucs))) if aucs else math.nan

    def pool_scores(self, level: AggregationLevel, scores: Mapping[FoldId, np.ndarray]) -> OutOfFoldScores:
        """Pool `scores`, [samples, classes] per fold, at `level`. Predictions use each fold's decision rule."""
        priors = {fold: self._compute_priors(fold, level) for fold in scores}
        return pool_folds(self.patients, level, self.splits, scores, priors, within_folds=bool(self.config.cv.column))

    def compute_median_priors(self, level: AggregationLevel) -> list[float]:
        """Return the decision rule for new samples at `level`: the median of the folds' priors, one per class."""
        return np.median([self._compute_priors(fold, level) for fold in self.records], 0).tolist()

    def build_prediction_table(self) -> tuple[list[str], list[tuple[object, ...]]]:
        """Return the header and the rows of predictions.csv."""
        columns, patient_ids = self.outcome.get_score_columns(self.cohort.classes), self.get_column("patient")
        rows = [
            (
                *(*fold, self.sample_names[index], patient_ids[index], int(self.labels[index])),
                *record.scores[index, list(columns.values())].tolist(),
            )
            for fold, record in self.finished_records.items()
            for index in np.flatnonzero(self.splits[fold] == TEST)
        ]
        return ["repeat", "fold", "sample", "patient", "label", *columns], rows

    def _get_validation_scores(self, fold: FoldId, level: AggregationLevel) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels [N] and scores [N, classes] of the validation units of `fold`."""
        scores = level.aggregate_scores(
            np.where((self.splits[fold] == VAL)[:, None], self.finished_records[fold].scores, np.nan)
        )
        is_valid = ~np.isnan(scores[:, 0])
        return level.labels[is_valid], scores[is_valid]

    def _compute_priors(self, fold: FoldId, level: AggregationLevel) -> np.ndarray:
        """Return the decision rule of `fold`: its training class frequencies, or the threshold for `config.target`."""
        if evaluation := self.metadata.evaluation:
            return np.array(evaluation.priors["image" if level is self.patients.image_level else "patient"])
        if not (target := self.config.target).is_set:
            priors = self.finished_records[fold].metadata.priors
            return np.array(priors or self.outcome.compute_priors(np.ones(self.outcome.classes)))
        labels, scores = self._get_validation_scores(fold, level)
        if len(set(labels)) < 2:
            raise UserError(
                f"target requires validation scores of both classes, but fold {fold} of {self.path} lacks them."
            )
        threshold = select_threshold(labels, scores[:, 1], target.sensitivity, target.specificity)
        return np.array([1 - threshold, threshold])
