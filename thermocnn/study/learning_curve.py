"""`experiment=learning_curve`: the study's folds, refitted on nested subsets of their training patients."""

import functools

import numpy as np

from ..errors import UserError
from ..runs.folds import TEST, TRAIN, UNUSED, VAL, compute_patient_strata, derive_seed
from ..runs.records import Arrays
from ..runs.refits import LearningCurvePlan
from ..utils.text import format_count
from .refitting import Refit, StudyVariant
from .scheduler import ProgressHandler, Study

_SEED_STREAM = 0x1C0E  # separates these draws from those of the folds
_MIN_PATIENTS_PER_CLASS = {TRAIN: 4, VAL: 1}  # calibration and tuning split the training patients again


def subsample_roles(roles: np.ndarray, strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Keep a stratified `fraction` of the training and of the validation patients.

    Args:
        roles: The role of each patient, [patients].
        strata: The class of each patient, [patients].
        fraction: In (0, 1]. For one `seed`, a smaller fraction keeps a subset of the patients of a larger one.
        seed: Selects the patients.

    Returns:
        A copy of `roles` in which the other training and validation patients are `UNUSED`.
    """
    order, subsampled = np.random.default_rng(seed).permutation(len(roles)), roles.copy()
    for role, min_count in _MIN_PATIENTS_PER_CLASS.items():
        for stratum in np.unique(strata):
            indices = order[(roles[order] == role) & (strata[order] == stratum)]
            subsampled[indices[max(round(fraction * len(indices)), min_count) :]] = UNUSED
    return subsampled


class LearningCurve:
    """The refits that `study.config.learning_curve` specifies. The study itself is the point at fraction 1."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.plan = LearningCurvePlan(fractions=tuple(sorted(set(study.config.learning_curve.fractions) - {1})))
        if not self.plan.fractions:
            raise UserError("learning_curve.fractions needs a value below 1.")
        self.fold_count = sum(fold.repeat == 0 for fold in study.splits)

    def describe_design(self) -> str:
        """Return the name and the size of the experiment, for the terminal."""
        sizes = format_count(len(self.plan.fractions), "smaller training size")
        return f"Learning curve: {sizes} of {format_count(len(self.study.splits), 'fold')} each"

    def list_refits(self) -> list[Refit]:
        """Return one refit per repeat and fraction.

        Its record holds the test `scores` [samples, classes] of all folds, and their `patient_counts` [folds].
        """
        return [
            Refit(
                self.plan.get_record_name(fraction, repeat),
                fraction * self.fold_count,
                functools.partial(self._compute_record, fraction, repeat),
            )
            for repeat in range(self.study.splitter.repeats)
            for fraction in self.plan.fractions
        ]

    def _compute_record(self, fraction: float, repeat: int, on_progress: ProgressHandler) -> Arrays:
        study, cohort = self.study, self.study.cohort
        strata, patient_indices = compute_patient_strata(cohort.patients, cohort.labels)
        first_samples = np.unique(patient_indices, return_index=True)[1]
        patient_roles = {
            fold: subsample_roles(
                roles[first_samples], strata, fraction, derive_seed(study.config.seed, _SEED_STREAM, *fold)
            )
            for fold, roles in study.splits.items()
            if fold.repeat == repeat
        }
        splits = {fold: roles[patient_indices] for fold, roles in patient_roles.items()}
        try:
            fold_scores = StudyVariant(study, cohort, splits).compute_scores(on_progress)
        except UserError as error:
            raise UserError(f"learning_curve.fractions: {fraction} cannot be fitted. {error}") from error
        scores = np.full((len(cohort.samples), len(cohort.class_names)), np.nan)
        for fold, roles in splits.items():
            scores[roles == TEST] = fold_scores[fold][roles == TEST]
        patient_counts = [np.isin(roles, (TRAIN, VAL)).sum() for roles in patient_roles.values()]
        return {"scores": scores, "patient_counts": np.array(patient_counts)}
