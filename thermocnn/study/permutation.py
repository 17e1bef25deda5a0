"""`experiment=permutation`: the study's pipeline, refitted on labels that are permuted between patients."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..analysis.aggregation import AggregationLevel, PatientIndex
from ..analysis.permutation import compute_test_auc
from ..cohort.cohort import Cohort
from ..cohort.covariates import Column
from ..cohort.samples import Sample
from ..errors import UserError
from ..runs.folds import TEST, derive_seed
from ..runs.identity import compute_digest
from ..runs.records import Arrays
from ..runs.refits import PermutationPlan
from ..utils.text import format_count
from .refitting import Refit, StudyVariant
from .scheduler import ProgressHandler, Study

_SEED_STREAM = 0x9E12  # separates these draws from those of the folds
# The entries of `Cohort.derived` that permutations share. Any other entry may hold the true labels, and is recomputed.
_LABEL_FREE_CACHE_KEYS = ("features", "images", "unavailable members")


class LabelPermuter:
    """Permutes labels between patients, so that the samples of a scoring unit keep one label.

    A patient with several units, such as two breasts with different labels, exchanges all of their labels, in random
    order, with a patient who has as many units.

    Args:
        level: The scoring units.
        strata: Columns of shape [patients]. Only patients who share a value in each are exchanged; NaN is a value.
        bin_count: A numeric column with more distinct values is cut into this many quantile bins.

    Attributes:
        blocks: For each set of exchangeable patients, their unit indices [patients, units per patient].
    """

    def __init__(self, level: AggregationLevel, strata: Sequence[Column], bin_count: int) -> None:
        self.labels = level.labels
        unit_counts = np.bincount(level.patient_indices)
        keys = np.stack([unit_counts, *(_compute_stratum_indices(column, bin_count) for column in strata)], 1)
        block_indices = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        units = np.argsort(level.patient_indices, kind="stable")
        blocks = (
            units[block_indices[level.patient_indices[units]] == index].reshape(-1, unit_counts[first_patient])
            for index, first_patient in enumerate(np.unique(block_indices, return_index=True)[1])
        )
        self.blocks = [block for block in blocks if np.ptp(self.labels[block])]

    def permute_labels(self, seed: int) -> np.ndarray:
        """Return the labels [units] of the permutation that `seed` selects."""
        rng, labels = np.random.default_rng(seed), self.labels.copy()
        for block in self.blocks:
            labels[block] = self.labels[rng.permuted(rng.permutation(block), axis=1)]
        return labels


def _needs_binning(column: Column, bin_count: int) -> bool:
    return column.kind != "category" and len(np.unique(column.values[~np.isnan(column.values)])) > bin_count


def _compute_stratum_indices(column: Column, bin_count: int) -> np.ndarray:
    values, is_missing = column.values, np.isnan(column.values)
    if _needs_binning(column, bin_count):
        values = np.digitize(values, np.quantile(values[~is_missing], np.arange(1, bin_count) / bin_count))
    return np.where(is_missing, -1, np.unique(values, return_inverse=True)[1])


class PermutationTest:
    """The refits that `study.config.permutation` specifies. Raises `UserError` if no label can be permuted."""

    def __init__(self, study: Study) -> None:
        self.study, config, cohort = study, study.config.permutation, study.cohort
        sides = [sample.entry.side for sample in cohort.samples]
        self.patients = PatientIndex(cohort.patients, cohort.labels, sides)
        strata = [
            cohort.covariate(name, "permutation.strata").aggregate_by_group(self.patients.image_level.patient_indices)
            for name in config.strata
        ]
        self.permuter = LabelPermuter(self.patients.unit_level, strata, config.bins)
        if not self.permuter.blocks:
            raise UserError(
                f"permutation.strata=[{','.join(config.strata)}]: each stratum has one class, so no label can be "
                "permuted. This cohort cannot separate the diagnosis from these covariates."
            )
        if (config.repeats or 0) > study.splitter.repeats:
            raise UserError(f"permutation.repeats={config.repeats} exceeds cv.repeats={study.splitter.repeats}.")
        tested_fraction = sum((roles == TEST).mean() for fold, roles in study.splits.items() if fold.repeat == 0)
        repeat_count = config.repeats or min(max(round(1 / tested_fraction), 1), study.splitter.repeats)
        self.fold_count = sum(fold.repeat < repeat_count for fold in study.splits)
        self.plan = PermutationPlan(
            count=config.count,
            repeats=repeat_count,
            strata=config.strata,
            bins=config.bins if any(_needs_binning(column, config.bins) for column in strata) else None,
            exchangeable_patient_count=sum(map(len, self.permuter.blocks)),
            digest=compute_digest([repeat_count, [block.tolist() for block in self.permuter.blocks]]),
        )
        self._relabeled_samples: dict[tuple[int, int], Sample] = {}

    def describe_design(self) -> str:
        """Return the name and the size of the experiment, for the terminal."""
        strata = f" within strata of {' and '.join(self.plan.strata)}" if self.plan.strata else ""
        permutations, folds = format_count(self.plan.count, "permutation"), format_count(self.fold_count, "fold")
        return f"Permutation test{strata}: {permutations} of {folds} each"

    def list_refits(self) -> list[Refit]:
        """Return one refit per permutation. Its record holds `auc`, which is NaN if it is undefined."""
        return [
            Refit(self.plan.get_record_name(number), self.fold_count, functools.partial(self._compute_record, number))
            for number in range(1, self.plan.count + 1)
        ]

    def _compute_record(self, number: int, on_progress: ProgressHandler) -> Arrays:
        seed = derive_seed(self.study.config.seed, _SEED_STREAM, number)
        return {"auc": np.array([self.compute_auc(self.permuter.permute_labels(seed), on_progress)])}

    def compute_auc(self, unit_labels: np.ndarray, on_progress: ProgressHandler) -> float:
        """Split, fit and test the cohort with `unit_labels` [units]. Return the AUC, or NaN if it cannot be split."""
        study, level = self.study, replace(self.patients.unit_level, labels=unit_labels)
        with self._relabel_cohort(unit_labels[level.unit_indices]) as cohort:
            try:
                splits = study.splitter.replace(repeats=self.plan.repeats).split_cohort(cohort, study.config.seed)
            except UserError:  # a fixed training set has lost a class. The test conditions on a valid split.
                return math.nan
            scores = StudyVariant(study, cohort, splits).compute_scores(on_progress)
        return compute_test_auc(self.patients, level, splits, scores, bool(study.config.cv.column))

    @contextmanager
    def _relabel_cohort(self, labels: np.ndarray) -> Iterator[Cohort]:
        """Yield the cohort with `labels` [samples]. It shares only the cache entries that hold no labels."""
        cohort = self.study.cohort
        samples = [self._relabel_sample(index, label) for index, label in enumerate(labels.tolist())]
        relabeled = replace(cohort, samples=samples, derived=_select_label_free_entries(cohort.derived))
        yield relabeled
        cohort.derived |= _select_label_free_entries(relabeled.derived)

    def _relabel_sample(self, index: int, label: int) -> Sample:
        if (index, label) not in self._relabeled_samples:
            sample, class_name = self.study.cohort.samples[index], self.study.cohort.class_names[label]
            entry = replace(sample.entry, class_name=class_name)
            self._relabeled_samples[index, label] = replace(sample, label=label, entry=entry)
        return self._relabeled_samples[index, label]


def _select_label_free_entries(cache: dict[object, Any]) -> dict[object, Any]:
    return {key: value for key, value in cache.items() if isinstance(key, tuple) and key[0] in _LABEL_FREE_CACHE_KEYS}
