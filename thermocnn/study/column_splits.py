"""Patient-level splits defined by a column: by group, by date, or predefined by the user."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..cohort.cohort import Cohort
from ..cohort.covariates import Column, parse_partition_name
from ..cohort.samples import Sample
from ..config.types import ProperFraction
from ..errors import UserError, format_truncated_list
from ..runs.folds import TEST, TRAIN, VAL, Splits, compute_patient_strata, derive_seed
from ..utils.text import format_count, normalize_name
from .splits import Splitter

_MAX_GROUP_COUNT = 100


class ColumnSplitter(Splitter):
    """A splitter whose repeats have the same test patients, but different seeds and validation patients."""

    column: str

    def split_cohort(self, cohort: Cohort, seed: int) -> Splits:
        strata, patient_indices = compute_patient_strata(cohort.patients, cohort.labels)
        folds = list(self._generate_fold_roles(cohort, patient_indices))

        def generate_roles(repeat_seed: int) -> Iterator[np.ndarray]:
            for fold, roles in enumerate(folds):
                yield self._add_validation_roles(roles.copy(), strata, derive_seed(repeat_seed, fold))

        return self._create_repeated_splits(generate_roles, patient_indices, cohort.labels, seed)

    def _generate_fold_roles(self, cohort: Cohort, patient_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the roles [patients] of each fold."""
        raise NotImplementedError

    def _get_column_value(self, sample: Sample) -> str:
        """Return the covariate `column` of `sample`, or else its file metadata of that name, such as the camera."""
        name = normalize_name(self.column)
        return sample.entry.covariates.get(name) or sample.facts.traits.get(name, "")

    def _get_column_values(self, cohort: Cohort) -> list[str]:
        values = [self._get_column_value(sample) for sample in cohort.samples]
        if not any(values):
            available = sorted(
                {name for sample in cohort.samples for name in (*sample.entry.covariates, *sample.facts.traits)}
            )
            raise UserError(
                f"cv.column={self.column} is not a covariate of this data, "
                f"which has: {format_truncated_list(available) or 'none'}."
            )
        if missing := [sample.name for sample, value in zip(cohort.samples, values, strict=True) if not value]:
            raise UserError(
                f"cv.column={self.column} is missing for {format_truncated_list(missing)}. "
                "Fill it in, or use data.exclude."
            )
        return values

    def _normalize_value(self, value: str) -> str:
        return value.casefold()

    def _get_patient_partitions(self, cohort: Cohort) -> np.ndarray:
        """Return the partitions [patients] by sorted id. Raise `UserError` if a patient or duplicate is in two."""
        self._get_column_values(cohort)
        patients = set(cohort.patients)
        partitions: dict[str, dict[str, str]] = defaultdict(dict)
        for sample in (*cohort.samples, *cohort.set_aside):  # excluded duplicates can also reveal leakage
            if sample.patient in patients and self._get_column_value(sample):
                partitions[sample.patient].setdefault(
                    self._normalize_value(self._get_column_value(sample)), sample.name
                )
        conflicts = [
            " and ".join(f"{name} ({partition})" for partition, name in samples.items())
            for samples in partitions.values()
            if len(samples) > 1
        ]
        if conflicts:
            raise UserError(
                f"cv.column={self.column} puts {format_count(len(conflicts), 'patient')}, or duplicates of their "
                f"images, in two partitions, which would inflate the score: {format_truncated_list(conflicts)}. "
                "Give each patient one value, exclude them with data.exclude, or use cv=kfold."
            )
        return np.array([next(iter(partitions[patient])) for patient in np.unique(cohort.patients)])

    def _leave_one_group_out(self, partitions: np.ndarray) -> Iterator[np.ndarray]:
        # Numeric names come first, in numeric order.
        names = sorted(set(partitions), key=lambda name: (int(name) if name.isdecimal() else math.inf, name))
        if not 2 <= len(names) <= _MAX_GROUP_COUNT:
            raise UserError(
                f"cv.column={self.column} has {format_count(len(names), 'value')}; it needs 2 to {_MAX_GROUP_COUNT}."
            )
        return (np.where(partitions == name, TEST, TRAIN) for name in names)


class Group(ColumnSplitter):
    """Leave-one-group-out: each site, camera or other group is the test set of one fold."""

    def _generate_fold_roles(self, cohort: Cohort, patient_indices: np.ndarray) -> Iterator[np.ndarray]:
        return self._leave_one_group_out(self._get_patient_partitions(cohort))


class Fixed(ColumnSplitter):
    """A predefined split: `column` holds train, test and optionally val; or each patient's fold number."""

    def _normalize_value(self, value: str) -> str:
        return parse_partition_name(value) or value.casefold()

    def _generate_fold_roles(self, cohort: Cohort, patient_indices: np.ndarray) -> Iterator[np.ndarray]:
        partitions = self._get_patient_partitions(cohort)
        names = set(partitions.tolist())
        if not names & {TRAIN, VAL, TEST}:
            return self._leave_one_group_out(partitions)
        if not {TRAIN, TEST} <= names <= {TRAIN, VAL, TEST}:
            raise UserError(
                f"cv.column={self.column} holds {format_truncated_list(sorted(names))}. "
                "It needs train, test and optionally val; or fold numbers."
            )
        return iter([partitions.astype(np.array(TRAIN).dtype)])


class Temporal(ColumnSplitter):
    """Tests on the latest fraction `test` of the patients, ordered by their first exam."""

    test: ProperFraction

    def _generate_fold_roles(self, cohort: Cohort, patient_indices: np.ndarray) -> Iterator[np.ndarray]:
        column = Column.parse(self._get_column_values(cohort))
        if column.kind == "category" or np.isnan(column.values).any():
            raise UserError(f"cv.column={self.column} must hold dates or numbers.")
        first_exams = np.full(patient_indices.max() + 1, np.inf)
        np.minimum.at(first_exams, patient_indices, column.values)
        is_test = first_exams >= np.sort(first_exams)[-math.ceil(self.test * len(first_exams))]
        if is_test.all():
            raise UserError(f"cv.column={self.column}: no patient came before those who would be tested.")
        yield np.where(is_test, TEST, TRAIN)
