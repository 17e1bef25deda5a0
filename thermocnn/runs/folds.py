"""Fold identifiers, sample roles, stratification and seeds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

TRAIN, VAL, TEST = "train", "val", "test"
UNUSED = "none"  # in an inner fold, the role of the outer fold's test patients


class FoldId(NamedTuple):
    repeat: int
    fold: int

    def __str__(self) -> str:
        return "final" if self == FINAL else f"r{self.repeat:02d}_f{self.fold:02d}"


FINAL = FoldId(10**6, 0)  # the model that is fitted on all patients

Splits = dict[FoldId, np.ndarray]  # each sample's role


def derive_seed(*keys: int) -> int:
    """Return an independent 32-bit seed for each tuple of `keys`, such as (seed, repeat, fold, epoch)."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])


def compute_patient_strata(
    patients: np.ndarray, labels: np.ndarray, fold_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each patient to a stratum for a split into `fold_count` folds.

    Args:
        patients: [samples] patient ids.
        labels: [samples] class indices.
        fold_count: The number of folds.

    Returns:
        The strata [patients] in the order of the sorted ids, and each sample's patient index [samples].
    """
    ids, patient_indices = np.unique(patients, return_inverse=True)
    strata = np.zeros(len(ids), int)
    np.maximum.at(strata, patient_indices, labels)  # a patient with one positive breast counts as positive
    patient_counts = np.array([len(set(patient_indices[labels == label])) for label in np.unique(labels)])
    if np.bincount(strata, minlength=labels.max() + 1)[np.unique(labels)].min() < fold_count <= patient_counts.min():
        strata = np.arange(len(ids)) % 2  # a paired design, in which nearly everyone has a positive sample
    return strata, patient_indices


def generate_stratified_roles(strata: np.ndarray, fold_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the roles [patients], `TRAIN` or `TEST`, in each fold of a shuffled split stratified by `strata`."""
    from sklearn.model_selection import StratifiedKFold

    for _, test_indices in StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(strata, strata):
        roles = np.full(len(strata), TRAIN)
        roles[test_indices] = TEST
        yield roles
