"""Stratified splits by patient. They depend on the seed and the patients' labels, never on the model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ..cohort.cohort import Cohort
from ..config.types import FractionBelowOne, PositiveInt, ProperFraction, Settings
from ..errors import UserError
from ..runs.folds import (
    FINAL,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    FoldId,
    Splits,
    compute_patient_strata,
    derive_seed,
    generate_stratified_roles,
)


class Splitter(Settings):
    """The base class of cross-validation protocols. All samples of a patient have the same role."""

    repeats: PositiveInt
    validation: FractionBelowOne = 0.0

    def split_cohort(self, cohort: Cohort, seed: int) -> Splits:
        """Return each fold's roles [samples] for `cohort`."""
        return self.split(cohort.patients, cohort.labels, seed)

    def split(self, patients: np.ndarray, labels: np.ndarray, seed: int) -> Splits:
        """Return each fold's roles [samples]: "train", "val" or "test". `patients` and `labels` are [samples]."""
        strata, patient_indices = compute_patient_strata(patients, labels, self.min_patients_per_class)
        return self._create_repeated_splits(
            lambda repeat_seed: self._generate_patient_roles(strata, repeat_seed), patient_indices, labels, seed
        )

    @property
    def min_patients_per_class(self) -> int:
        return 1

    def _create_repeated_splits(
        self,
        generate_roles: Callable[[int], Iterable[np.ndarray]],
        patient_indices: np.ndarray,
        labels: np.ndarray,
        seed: int,
    ) -> Splits:
        splits = {}
        for repeat in range(self.repeats):
            for fold, roles in enumerate(generate_roles(derive_seed(seed, repeat))):
                if set(labels[roles[patient_indices] == TRAIN]) != set(labels):
                    raise UserError(f"Fold {fold} would have no training patient of one class.")
                splits[FoldId(repeat, fold)] = roles[patient_indices]
        return splits

    def _generate_patient_roles(self, strata: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _add_validation_roles(self, roles: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
        if self.validation and VAL not in roles:
            _assign_role(roles, strata, VAL, round(self.validation * (roles == TRAIN).sum()), seed)
        return roles


def _assign_role(roles: np.ndarray, strata: np.ndarray, role: str, count: int, seed: int) -> None:
    """Assign `role` in place to a stratified sample of `count` training patients that includes every class."""
    from sklearn.model_selection import train_test_split

    train_indices, classes = np.flatnonzero(roles == TRAIN), np.unique(strata)
    if np.bincount(strata[train_indices], minlength=strata.max() + 1)[classes].min() < 2:
        raise UserError(f"There are too few patients to set some of each class aside as {role} patients.")
    size = min(max(count, len(classes)), len(train_indices) - len(classes))
    _, selected = train_test_split(train_indices, test_size=size, stratify=strata[train_indices], random_state=seed)
    for missing_class in sorted(set(classes) - set(strata[selected])):  # a rare class's count can round to zero
        replaced_index = np.argmax(strata[selected] == np.bincount(strata[selected]).argmax())
        selected[replaced_index] = np.random.default_rng(seed).choice(
            train_indices[strata[train_indices] == missing_class]
        )
    roles[selected] = role


def create_final_roles(cohort: Cohort, validation: float, seed: int) -> np.ndarray:
    """Return the roles [samples] of the final model: the fraction `validation` of patients is held out."""
    strata, patient_indices = compute_patient_strata(cohort.patients, cohort.labels)
    roles = np.full(len(strata), TRAIN)
    if validation:
        _assign_role(roles, strata, VAL, round(validation * len(roles)), derive_seed(seed, *FINAL))
    return roles[patient_indices]


def create_inner_splits(
    cohort: Cohort, outer_fold: FoldId, roles: np.ndarray, splitter: KFold, first_index: int, seed: int
) -> Splits:
    """Split the non-test patients of `outer_fold`, whose `roles` are [samples], with `splitter`.

    The inner folds are numbered from `first_index`, so that their seeds differ from those of the outer folds.
    """
    is_available, splits = roles != TEST, {}
    for fold, inner_roles in splitter.split(
        cohort.patients[is_available], cohort.labels[is_available], derive_seed(seed, *outer_fold, 1)
    ).items():
        all_roles = np.full(len(roles), UNUSED, inner_roles.dtype)
        all_roles[is_available] = inner_roles
        splits[FoldId(outer_fold.repeat, first_index + outer_fold.fold * splitter.folds + fold.fold)] = all_roles
    return splits


class KFold(Splitter):
    """Every patient is tested once per repeat. `validation` is a fraction of each training fold."""

    folds: Annotated[int, Field(ge=2)]

    @property
    def min_patients_per_class(self) -> int:
        return self.folds

    def _generate_patient_roles(self, strata: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        class_counts = np.bincount(strata, minlength=2)
        if class_counts.min() < self.folds:
            advice = f"Set cv.folds={class_counts.min()} or less." if class_counts.min() > 1 else ""
            raise UserError(
                f"There are fewer patients than folds: {self.folds} folds need {self.folds} patients of each class, "
                f"and the classes have {' and '.join(map(str, class_counts))}. {advice}"
            )
        for fold, roles in enumerate(generate_stratified_roles(strata, self.folds, seed)):
            yield self._add_validation_roles(roles, strata, derive_seed(seed, fold))


class Nested(KFold):
    """`KFold`, where each training fold selects among `candidates` by `inner_folds`-fold cross-validation."""

    inner_folds: Annotated[int, Field(ge=2)]
    candidates: tuple[str, ...]


class Holdout(Splitter):
    """One random split per repeat. `validation` and `test` are fractions of all patients."""

    test: ProperFraction

    def _generate_patient_roles(self, strata: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        if self.test + self.validation >= 1:
            raise UserError("cv.test and cv.validation must leave patients to train on.")
        roles = np.full(len(strata), TRAIN)
        _assign_role(roles, strata, TEST, round(self.test * len(strata)), seed)
        if self.validation:
            _assign_role(roles, strata, VAL, round(self.validation * len(strata)), derive_seed(seed, 0))
        yield roles
